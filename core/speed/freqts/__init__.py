"""FreqTS, apart from its hooks: what it selects and keeps, and the search for its schedule."""
