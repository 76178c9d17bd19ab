"""A pretrained assistant with tools: it learns from logs, and then from episodes with simulated users."""
