"""How a worker reaches the database without ever waiting for it on the event loop."""
