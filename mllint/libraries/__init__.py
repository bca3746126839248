"""What the libraries do. Each has a folder, named as it is imported, that loads when the checked code uses it."""
