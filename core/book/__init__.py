"""An encoded story, and the pictures that it asks for."""
