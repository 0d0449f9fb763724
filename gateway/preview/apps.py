from django.apps import AppConfig


class PreviewConfig(AppConfig):
    name = "gateway.preview"
    verbose_name = "Troubleshooting"
