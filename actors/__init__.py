"""What runs policies and rewards in parallel: workers, pools, learners, placement and weight versions."""
