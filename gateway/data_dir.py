"""The private folder that holds the default database, the generated secret key and the ledger's spool."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from platformdirs import user_data_path


@contextlib.contextmanager
def naming_failure(what: str) -> Iterator[None]:
    """Turns an error of the operating system into one line for the operator."""
    try:
        yield
    except OSError as error:
        raise ImproperlyConfigured(f"{what}: {error.strerror}.") from None


def private_data_dir() -> Path:
    folder = Path(os.environ.get("WARMGATE_DATA_DIR") or user_data_path("warmgate")).expanduser().absolute()
    with naming_failure(f"WARMGATE_DATA_DIR: cannot create {folder}"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A mounted volume may be read-only, or belong to another user, who then decides its mode.
    with contextlib.suppress(OSError):
        folder.chmod(0o700)
    return folder


def generated_secret(path: Path) -> str:
    """The secret in this file, made on first use. Of processes that start together, one wins and all read it."""
    with naming_failure(f"WARMGATE_DATA_DIR: cannot keep the secret key in {path.parent}"):
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, contextlib.suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(48))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        return path.read_text().strip()
