"""Describing the installation, the models and runs."""
