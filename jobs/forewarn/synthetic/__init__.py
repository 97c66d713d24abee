"""A synthetic hospital, and the demo that runs on it."""
