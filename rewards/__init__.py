"""What judges: the RA scorer, query similarity, the quality modules and the reward estimator. Torch only."""
