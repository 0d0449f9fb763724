import multiprocessing
import os
import signal
import threading
from multiprocessing.process import BaseProcess

from django.apps import AppConfig


class ServerConfig(AppConfig):
    name = "gateway.server"

    def ready(self) -> None:
        if parent := multiprocessing.parent_process():
            threading.Thread(target=_stop_after, args=[parent], daemon=True).start()


def _stop_after(parent: BaseProcess) -> None:
    """uvicorn's workers would outlive a supervisor that was killed, and keep its port."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
