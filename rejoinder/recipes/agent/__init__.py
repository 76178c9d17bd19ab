"""Reinforcement learning for a chat model in the user's own environment."""
