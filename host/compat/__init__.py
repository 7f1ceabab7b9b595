"""Living with other nodes: what is refused, turned off or adapted."""
