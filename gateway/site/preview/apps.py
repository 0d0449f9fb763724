from django.apps import AppConfig


class PreviewConfig(AppConfig):
    name = "gateway.site.preview"
    verbose_name = "Troubleshooting"
