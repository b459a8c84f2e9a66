"""Crossfield's public Python API."""
