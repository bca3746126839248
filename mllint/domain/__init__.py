"""What the analysis knows: values, facts, conditions and events. It imports nothing above it."""
