"""Presets and settings."""
