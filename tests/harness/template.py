"""A data folder that was set up once, since migrating takes as long as the rest of a gateway's start."""

import fcntl
import functools
import hashlib
import subprocess
import tempfile
from pathlib import Path

import django

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".templates_cache"
# A change to one of these files makes a new template.
SOURCES = (
    "[cgm]*/**/migrations/*.py",
    "gateway/**/groups.py",
    "models_config/**/encryption.py",
    "tests/harness/launcher.py",
)
_SET_UP = """
from django.contrib.auth.models import User
from django.core.management import call_command
call_command("migrate", verbosity=0)
User.objects.create_superuser("admin", password={password!r})
"""


@functools.cache
def data_template(command, password):
    """The folder with a secret key, a migrated SQLite database and the first user."""
    sources = sorted(path for pattern in SOURCES for path in ROOT.glob(pattern))
    digest = hashlib.sha256(b"".join([django.__version__.encode(), password.encode(), *map(Path.read_bytes, sources)]))
    template = CACHE / digest.hexdigest()[:16]
    CACHE.mkdir(exist_ok=True)
    with template.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Test processes start together, and one is to do the work.
        if not template.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as place:
                draft = Path(place, "data")
                set_up = [*command, "shell", "--verbosity=0", "--command", _SET_UP.format(password=password)]
                subprocess.run(set_up, env={"WARMGATE_DATA_DIR": str(draft)}, check=True)
                draft.rename(template)
    return template
