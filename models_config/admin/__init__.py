"""The operators' pages. gateway/site/admin.py adds what only the running gateway knows, and registers those pages."""

from models_config.admin import history, installation, roles

__all__ = ["history", "installation", "roles"]
