from cachecore.admin import entries  # noqa: F401  # It registers the pages.
