"""From a story's text to its pages."""
