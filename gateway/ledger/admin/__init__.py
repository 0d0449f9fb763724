from django.contrib import admin

from gateway.ledger.admin.requests import RequestAdmin
from gateway.ledger.admin.usage import UsageAdmin
from gateway.ledger.models import HourlyTotal, Request

admin.site.register(Request, RequestAdmin)
admin.site.register(HourlyTotal, UsageAdmin)
