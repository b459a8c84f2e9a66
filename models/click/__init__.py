"""Models that score a row of features."""
