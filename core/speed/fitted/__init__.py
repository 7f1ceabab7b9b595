"""Fitted Steps: a multistep solver whose sigmas and weights are fitted to one checkpoint."""
