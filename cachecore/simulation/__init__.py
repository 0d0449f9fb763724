"""Replays a request trace against modelled provider caches. docs/routing.md states what the model assumes."""
