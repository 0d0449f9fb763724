"""The `warmgate` command, which is also `manage.py`."""

import gc
import os
import sys

USAGE = """\
usage: warmgate COMMAND [options]

  serve              Serve the proxy and the admin (try: warmgate serve --demo)
  import_config      Import deployments, keys and roles from a JSON or YAML file
  export_config      Print the configuration, without secrets
  usage              Print the ledger as JSON or CSV
  simulate           Replay a request trace and compare routing strategies
  rotate_secret_key  Encrypt the stored keys with the current WARMGATE_SECRET_KEY
  create_token       Print a staff user's new token for the management API
  changepassword     Set an admin user's password

`warmgate COMMAND --help` describes one; `warmgate help` lists Django's own commands too."""


def main() -> None:
    """Each command imports what it needs, because every process that multiprocessing spawns imports this module."""
    gc.disable()  # Until the imports are done: they make no garbage, and looking for it would slow every command.
    command, *arguments = sys.argv[1:] or ["--help"]
    try:
        if command in ("--help", "-h"):
            print(USAGE)
        elif command in ("--version", "version"):
            from importlib.metadata import version

            print(f"warmgate {version('warmgate')}")
        elif command == "runserver":
            sys.exit("warmgate: runserver cannot serve the proxy. Use `warmgate serve`.")
        elif command == "simulate":
            from cachecore.simulation.command import simulate

            simulate(arguments)
        else:
            _run_with_django(command, arguments)
        print(end="", flush=True)  # At the exit, a closed pipe could no longer be caught.
    except BrokenPipeError:  # As after `warmgate usage | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run_with_django(command: str, arguments: list[str]) -> None:
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import CommandError, execute_from_command_line
    from django.db import OperationalError

    os.environ["DJANGO_SETTINGS_MODULE"] = "gateway.settings"
    try:
        if command == "serve":
            from gateway.server.command import serve

            serve(arguments)
        else:
            set_up_django()  # Django's own call would hide a bad setting behind "Unknown command".
            execute_from_command_line(["warmgate", command, *arguments])
    except (ImproperlyConfigured, CommandError) as error:
        sys.exit(f"warmgate: {error}")
    except OperationalError as error:
        sys.exit(f"warmgate: cannot use the database: {error}")


def set_up_django() -> None:
    import django

    django.setup()
    gc.freeze()
    gc.enable()
