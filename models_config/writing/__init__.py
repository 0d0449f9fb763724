"""The one way to change the configuration: under the lock, after the checks, and with a line in the history.

`service.Writer` saves what comes in the file's form. The admin's forms build rows themselves, and use the same
`checks` and `history`, which do not import pydantic.
"""
