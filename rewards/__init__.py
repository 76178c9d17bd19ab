"""What judges episodes, and how their rewards become advantages. Nothing here imports Ray."""
