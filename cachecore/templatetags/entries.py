import time

from django.template import Library

from cachecore.admin.wording import duration, interface_label

register = Library()
register.filter(interface_label)


@register.filter
def time_left(expires: float) -> str:
    seconds = expires - time.time()
    return f"{duration(seconds)} left" if seconds > 0 else f"expired {duration(-seconds)} ago"
