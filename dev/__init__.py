"""Tools for the people who work on Samecast. None of it is part of the pack that users install."""
