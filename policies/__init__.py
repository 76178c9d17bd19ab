"""What acts: the query producer, the dialogue agent, their decoding and their losses. Torch only."""
