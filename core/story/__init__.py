"""Reading a story's text into its pages."""
