from gateway.interfaces.errors import ProxyError


def over_limit(error: ProxyError, project: str, deployment: str) -> ProxyError:
    return error
