"""What the Python API adds to the commands: objects as settings, and results that print well."""
