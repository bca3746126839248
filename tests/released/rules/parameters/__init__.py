"""MLL1: parameters in a loss."""
