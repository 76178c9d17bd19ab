"""What runs policies and rewards in parallel: workers, pools, learners, placement and weight versions."""

import gc
import os

if "RAY_RAYLET_PID" in os.environ:  # In one of Ray's workers, which is about to import torch. See `cli.main`.
    gc.set_threshold(100_000)
