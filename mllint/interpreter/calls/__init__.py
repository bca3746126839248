"""What a call into a library does to values."""
