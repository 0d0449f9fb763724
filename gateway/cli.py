"""The `warmgate` command, which is also `manage.py`."""

import gc
import os
import sys
from importlib.metadata import version

import django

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


def set_up_django() -> None:
    django.setup()
    gc.freeze()
    gc.enable()


def main() -> None:
    gc.disable()  # Until Django is set up: imports make no garbage, and looking for it would slow every command.
    if sys.argv[1:2] == ["simulate"]:
        from cachecore.simulation.command import simulate

        simulate(sys.argv[2:])
        return
    # Imported here, because every process that multiprocessing spawns imports this module first.
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import CommandError, execute_from_command_line
    from django.db import OperationalError

    os.environ["DJANGO_SETTINGS_MODULE"] = "gateway.settings"
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    try:
        if command in ("--help", "-h"):
            print(USAGE)
        elif command in ("--version", "version"):
            print(f"warmgate {version('warmgate')}")
        elif command == "runserver":
            sys.exit("warmgate: runserver cannot serve the proxy. Use `warmgate serve`.")
        elif command == "serve":
            from gateway.server.command import serve

            serve(sys.argv[2:])
        else:
            set_up_django()  # Django's own call would hide a bad setting behind "Unknown command".
            execute_from_command_line(["warmgate", *sys.argv[1:]])
    except (ImproperlyConfigured, CommandError) as error:
        sys.exit(f"warmgate: {error}")
    except OperationalError as error:
        sys.exit(f"warmgate: cannot use the database: {error}")
    except BrokenPipeError:  # As after `warmgate usage | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
