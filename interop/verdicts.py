"""Prints each finding, and fails the script if any is bad."""

import sys


class Verdicts:
    def __init__(self):
        self.failures = 0

    def expect(self, claim, found, wanted):
        self.failures += found != wanted
        print(f"ok    {claim}" if found == wanted else f"FAIL  {claim}: found {found!r}, wanted {wanted!r}")

    def exit(self):
        sys.exit(f"{self.failures} failed." if self.failures else 0)
