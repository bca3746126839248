"""MLL2: transforms and recompilation."""
