"""MLL5: globals and purity."""
