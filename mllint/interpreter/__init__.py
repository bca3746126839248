"""An abstract run of a file, by Python's semantics alone. What libraries do is handed to it."""
