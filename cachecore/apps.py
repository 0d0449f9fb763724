from django.apps import AppConfig


class CacheCoreConfig(AppConfig):
    name = "cachecore"
    verbose_name = "Prompt cache"
