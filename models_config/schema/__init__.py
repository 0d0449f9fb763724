"""The one schema of the configuration, for files, the admin's JSON boxes and the management API."""
