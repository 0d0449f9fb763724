from django.http import HttpRequest

from gateway.proxy.client import Client
from gateway.server.worker import Worker
from models_config.interfaces import Interface


class ProxyRequest(HttpRequest):
    """What the lean handler gives a view. Headers and body are read from `client`, as bytes."""

    def __init__(self, path: str, client: Client, worker: Worker) -> None:
        # HttpRequest's own set-up builds query and form dictionaries that no proxy view reads.
        self.path = self.path_info = path
        self.method = client.method
        self.META = {}
        self.client = client
        self.worker = worker

    @property
    def apparent_interface(self) -> Interface:
        """For a route that several interfaces share, or that does not exist."""
        if self.path.startswith("/openai/"):
            return Interface.CHAT
        if self.path.startswith(("/anthropic/", "/v1/messages")) or b"anthropic-version" in self.client.headers:
            return Interface.MESSAGES
        return Interface.CHAT
