from django.apps import AppConfig


class ManagementApiConfig(AppConfig):
    name = "gateway.management_api"
    verbose_name = "Management API"
