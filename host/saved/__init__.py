"""A saved book on the host: drawing into its folder, retouching it, and telling what made a picture."""
