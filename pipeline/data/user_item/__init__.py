"""User-item logs: their own steps of preparation, and who took what as a sparse matrix."""
