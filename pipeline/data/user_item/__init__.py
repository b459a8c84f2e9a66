"""User-item logs: each user's events, and who took what as a sparse matrix."""
