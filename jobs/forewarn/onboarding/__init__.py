"""The first hour at a new site: `init` and `check`."""
