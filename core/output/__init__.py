"""What a run gives its user."""
