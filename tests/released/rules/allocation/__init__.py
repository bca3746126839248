"""MLL3: allocation and ownership."""
