"""A run: its folder, its cache of finished work, its checkpoints, and the training loop."""
