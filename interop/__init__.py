"""Checks of Warmgate against real third-party programs. docs/clients.md says how to run them."""
