"""The product's settings, kept away from the developer's own data, database and Redis."""

import atexit
import os
import shutil
import sys
import tempfile

sys.dont_write_bytecode = False  # Or every run would compile all tests anew, where the environment asks for that.

for name in [name for name in os.environ if name.startswith("WARMGATE_") or name in ("DATABASE_URL", "REDIS_URL")]:
    del os.environ[name]
os.environ["WARMGATE_DATA_DIR"] = tempfile.mkdtemp(prefix="warmgate-tests-")
atexit.register(shutil.rmtree, os.environ["WARMGATE_DATA_DIR"], ignore_errors=True)
os.environ["WARMGATE_SECRET_KEY"] = "a secret key for tests, long enough to pass for a real one"
if os.environ.get("TEST_DATABASE") == "postgresql":  # conftest.py starts the server and fills in its address.
    os.environ["DATABASE_URL"] = "postgresql:///warmgate"

from gateway.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# pytest cannot capture a late write.
LOGGING["handlers"]["events"]["class"] = "logging.StreamHandler"  # type: ignore[index]  # noqa: F405
