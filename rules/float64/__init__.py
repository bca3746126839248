"""MLL4: float64 in float32 models, and mixed precision."""
