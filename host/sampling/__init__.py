"""A run, from the host's sampler down to each batch."""
