"""The arithmetic of the speed nodes."""
