"""Credentials that are not simply the stored key: a key file, and the three clouds' own.

Each is fetched in a thread, once for all who wait, and renewed before it is needed. Its type has a module of its name
here, with a function `fetch`, and only that module imports the cloud's library.
"""

import asyncio
import importlib
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache

from models_config.snapshot import Auth, AuthType

EXTRAS = {AuthType.AWS: "aws", AuthType.GOOGLE: "google", AuthType.ENTRA: "azure"}
FETCH_SECONDS = 10
RENEWAL_SECONDS = 300  # How long before its end a token is renewed. The vendors' own clients take about as long.
LAST_SECONDS = 10  # A token with less time left may have expired when it arrives.
RETRY_SECONDS = 1
NO_TOKEN = "got an answer from its token service that holds no token"


class CredentialError(Exception):
    """The message follows an upstream's name. It is in our own words, since a library's may quote a secret."""


@dataclass(frozen=True, slots=True)
class Lease:
    secret: str = field(repr=False)
    renew_at: float
    expires_at: float
    access_key_id: str = ""  # AWS's credentials have these two more parts.
    session_token: str = field(default="", repr=False)

    @classmethod
    def of_token(cls, token: object, expires_at: float) -> "Lease":
        if not (isinstance(token, str) and token and token.isascii() and token.isprintable()):
            raise CredentialError(NO_TOKEN)
        lifetime = max(expires_at - time.time(), 0)
        renew_at = expires_at - min(RENEWAL_SECONDS, lifetime / 2)
        return cls(token, renew_at, expires_at - min(LAST_SECONDS, lifetime / 10))


class LeaseKeeper:
    """For the requests of one event loop."""

    def __init__(self, auth: Auth, key: str) -> None:
        self._auth, self._key = auth, key
        self._lease: Lease | None = None
        self._refused: Lease | None = None
        self._fetching: Future[Lease | str] | None = None  # The latest fetch, which ends in a lease or a reason.
        self._retry_at = 0.0

    async def get(self) -> Lease:
        """Waits only if no lease is still good. Raises CredentialError."""
        lease, now = self._lease, time.time()
        if lease and lease is not self._refused and now < lease.expires_at:
            if now >= lease.renew_at:
                self._fetch_after(lease)
            return lease
        try:
            result = await asyncio.wait_for(asyncio.wrap_future(self._fetch_after(lease)), FETCH_SECONDS)
        except TimeoutError:
            raise CredentialError(f"got no credential within {FETCH_SECONDS} s") from None
        if isinstance(result, str):
            raise CredentialError(result)
        return result

    async def replace(self, refused: Lease) -> Lease:
        """Requests that were refused with the same lease share one new fetch."""
        if refused is self._lease:
            self._refused = refused
        return await self.get()

    def _fetch_after(self, old: Lease | None) -> "Future[Lease | str]":
        """Begins a fetch, unless one is under way, has just failed, or has replaced `old` since the caller looked."""
        if not self._fetching or (self._fetching.done() and self._lease is old and time.monotonic() >= self._retry_at):
            self._fetching = Future()
            self._fetching.set_running_or_notify_cancel()  # From now on a request that leaves cannot cancel it.
            # Not a pool's thread: a token service that hangs must hold up neither other upstreams nor the exit.
            threading.Thread(target=self._run, args=[self._fetching], name="credential", daemon=True).start()
        return self._fetching

    def _run(self, fetching: "Future[Lease | str]") -> None:
        try:
            source = importlib.import_module(f"{__name__}.{self._auth.type}")
            result = self._lease = source.fetch(self._auth, self._key)
        except ImportError:
            result = missing_extra(self._auth.type)
        except CredentialError as error:
            result = str(error)
        except Exception as error:
            result = f"could not get its credential ({type(error).__name__})"
        if isinstance(result, str):
            self._retry_at = time.monotonic() + RETRY_SECONDS
        fetching.set_result(result)


def new_keeper(auth: Auth, key: str) -> LeaseKeeper | None:
    """None if the key itself is sent."""
    return None if auth.type is AuthType.KEY else LeaseKeeper(auth, key)


# Upstreams with the same credential share a token, and it outlasts a reload of the configuration.
shared_keeper = lru_cache(maxsize=4096)(new_keeper)


def missing_extra(auth_type: AuthType) -> str:
    return f'needs a library that this node lacks (pip install "warmgate[{EXTRAS[auth_type]}]")'
