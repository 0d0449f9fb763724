from django.contrib import admin

from cachecore.admin.entries import CacheEntryAdmin
from cachecore.models import CacheEntry

admin.site.register(CacheEntry, CacheEntryAdmin)
