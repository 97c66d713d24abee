"""From a site's tables to checked canonical tables."""
