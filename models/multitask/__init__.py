"""Models that predict several targets from one row."""
