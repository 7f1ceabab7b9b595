"""The caches that outlast a run, and the content keys that their entries go by."""
