"""The tasks of a user-item log: rating, reconstruction and ranking."""
