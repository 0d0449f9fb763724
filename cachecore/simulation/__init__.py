"""Replays a request trace against modelled provider caches. docs/simulator.md states what the model assumes."""
