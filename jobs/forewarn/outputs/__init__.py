"""Scores sent on to other systems. Every output is off until the settings name it."""
