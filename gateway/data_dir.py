"""The private folder that holds the default database, the generated secret key and the ledger's spool."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from platformdirs import user_data_path


def configured_data_dir() -> Path:
    return Path(os.environ.get("WARMGATE_DATA_DIR") or user_data_path("warmgate")).expanduser().absolute()


def create_private(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"WARMGATE_DATA_DIR: cannot create {folder}: {error.strerror}.") from None
    # A mounted volume may belong to another user, who then decides its mode.
    with contextlib.suppress(PermissionError):
        folder.chmod(0o700)
    return folder


def generated_secret(path: Path) -> str:
    """The secret in this file, made on first use. Of processes that start together, one wins and all read it."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, contextlib.suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_text().strip()
