"""Trains several models with several seeds, and ranks them."""
