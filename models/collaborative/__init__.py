"""Models of a user-item log that see only its user and its item."""
