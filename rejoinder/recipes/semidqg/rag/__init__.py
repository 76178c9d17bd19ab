"""SemiDQG for retrieval from the user's own passages, with no labels."""
