"""From files as users have them to frames of canonical columns."""
