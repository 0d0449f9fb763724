"""`warmgate serve --demo`: a throwaway gateway with simulated upstreams and clients."""
