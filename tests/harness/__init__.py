"""Real servers on loopback for the tests: Redis, PostgreSQL, a scripted provider and the gateway itself."""
