"""Drafts a config from a sample of a table."""
