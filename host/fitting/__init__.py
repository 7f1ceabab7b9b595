"""Fitted Steps on the user's model: drawing pilots, keeping fits, and taking the sampler's place."""
