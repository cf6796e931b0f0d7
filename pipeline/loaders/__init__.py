"""Stored features as torch Datasets."""
