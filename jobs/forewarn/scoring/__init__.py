"""The hourly job and backfills."""
