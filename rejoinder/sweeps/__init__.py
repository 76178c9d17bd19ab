"""Searches over a recipe's settings, on Ray Tune."""
