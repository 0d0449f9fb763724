from gateway.alerts.announcer import outdated_alerts

__all__ = ["outdated_alerts"]
