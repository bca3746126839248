"""MLL83: data."""
