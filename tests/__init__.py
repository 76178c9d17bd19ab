import gc

gc.set_threshold(100_000)  # As the command does, since torch's import makes a million objects that all live on.
