"""What several rules ask of the record of a run."""
