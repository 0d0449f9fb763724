"""The routes under /manage/, with which a script does what a staff user can do in the admin, and their tokens."""
