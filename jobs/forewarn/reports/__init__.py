"""Self-contained HTML pages. None fetches anything, and only Evidently's has a script."""
