"""The admin's test of an upstream. It is here because it calls out with the proxy's own client and headers."""
