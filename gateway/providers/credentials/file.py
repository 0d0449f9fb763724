"""A key that another program keeps up to date in a file."""

import codecs
import re
import time

from gateway.providers.credentials import CredentialError, Lease
from models_config.providers.credentials import key_file
from models_config.snapshot import Auth

MAX_KEY_BYTES = 32 << 10
RENEW_SECONDS = 1
KEEP_SECONDS = 2
REWRITE_SECONDS = 0.2


def fetch(auth: Auth, key: str) -> Lease:
    try:
        return _read(auth.name)
    except CredentialError:
        time.sleep(REWRITE_SECONDS)  # A file that is being replaced is empty or missing for a moment.
        return _read(auth.name)


def _read(name: str) -> Lease:
    now = time.time()
    try:
        path = key_file(name)
        if not path.is_file():  # Opening a pipe would never return.
            raise CredentialError(f"has no key, since WARMGATE_KEY_DIR has no file {name!r}")
        with path.open("rb") as file:
            data = file.read(MAX_KEY_BYTES + 1)
    except ValueError as error:
        raise CredentialError(f"has no key, since {error}") from None
    except OSError as error:
        raise CredentialError(f"cannot read its key file {name!r} ({error.strerror})") from None
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # Windows PowerShell writes that.
    key = data.decode("utf-16" if is_utf_16 else "utf-8-sig", errors="replace").strip()
    if len(data) > MAX_KEY_BYTES or not re.fullmatch("[ -~]+", key):
        raise CredentialError(f"has no key, since its file {name!r} does not hold one line of ASCII text")
    return Lease(key, now + RENEW_SECONDS, now + KEEP_SECONDS)
