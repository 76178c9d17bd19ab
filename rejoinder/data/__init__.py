"""Conversations, and the files that hold them."""
