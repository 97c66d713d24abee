"""From a warehouse, a flat table or earlier scores to a sealed bundle."""
