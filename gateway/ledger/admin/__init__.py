from django.contrib import admin

from gateway.ledger.admin.requests import RequestAdmin
from gateway.ledger.models import Request

admin.site.register(Request, RequestAdmin)
