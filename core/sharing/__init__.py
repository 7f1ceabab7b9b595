"""Who reads whom, and in what order they run."""
