"""MLL80: distributed training."""
