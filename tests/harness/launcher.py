"""`manage.py` for the tests' gateways. It differs only in that passwords are quick to hash."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from django.contrib.auth.hashers import PBKDF2PasswordHasher

    from gateway.cli import main

    PBKDF2PasswordHasher.iterations = 1000
    main()
