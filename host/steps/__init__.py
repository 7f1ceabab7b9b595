"""What a feature sees of a step, and how it takes part."""
