"""Typed settings, overrides and presets."""
