"""From attention maps to each character's part of a picture."""
