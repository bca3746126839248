"""The built-in rule pack: one folder per family, one file per rule."""
