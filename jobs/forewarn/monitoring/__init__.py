"""Drift and data quality: what changed, where, since when, and whether it matters."""
