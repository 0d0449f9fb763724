"""Installs third-party programs, then goes on without the network and without the caller's environment."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
APPS = Path(__file__).parent / "apps"
_ISOLATED = "WARMGATE_INTEROP_FOLDER"


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--folder", type=Path, help="keeps the installed programs and the logs (default: temporary)")
    return parser


def isolated_folder(chosen, install=None):
    """Runs this script again in a network namespace that has only loopback. Only that second run returns."""
    if _ISOLATED in os.environ:
        return Path(os.environ[_ISOLATED])
    with contextlib.nullcontext(chosen) if chosen else tempfile.TemporaryDirectory() as place:
        folder = Path(place).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if install:
            install(folder)
        run = tempfile.mkdtemp(prefix="run-", dir=folder)
        unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
        clean = ["env", "-i", f"PATH={os.environ['PATH']}:/usr/sbin", f"HOME={run}", "LANG=C.UTF-8"]
        loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        command = [*unshare, *clean, f"{_ISOLATED}={run}", *loopback, sys.executable, "-u", *sys.orig_argv[1:]]
        sys.exit(subprocess.run(command, check=False).returncode)


def pip_install(environment, *requirements):
    if not (environment / "bin/pip").exists():
        venv.create(environment, with_pip=True)
    pip = [environment / "bin/pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *requirements], check=True)


def npm_install(prefix, *packages):
    npm = ["npm", "install", "--silent", "--no-audit", "--no-fund", "--prefix", prefix]
    subprocess.run([*npm, *packages], check=True)
