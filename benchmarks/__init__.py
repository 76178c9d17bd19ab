"""Rejoinder timed beside what a user could assemble, on the same weights, turns and threads."""
