"""The operators' pages."""

from models_config.admin import client_keys, deployments, installation, roles, upstreams

__all__ = ["client_keys", "deployments", "installation", "roles", "upstreams"]
