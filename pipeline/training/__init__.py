"""The training loop, objectives, metrics and checkpoints."""
