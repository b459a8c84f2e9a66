"""Exact metrics of click models, on any number of workers and in bounded memory."""
