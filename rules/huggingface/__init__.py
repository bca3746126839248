"""MLL82: Hugging Face."""
