"""MLL6: the training loop."""
