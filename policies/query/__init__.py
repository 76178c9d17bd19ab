"""Query producers."""
