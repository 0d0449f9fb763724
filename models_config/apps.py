from django.apps import AppConfig


class ModelsConfig(AppConfig):
    name = "models_config"
    verbose_name = "Configuration"

    def ready(self) -> None:
        from models_config import revision

        revision.track_edits()
