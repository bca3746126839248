"""MLL7: loss numerics."""
