"""What the array and model libraries have in common."""
