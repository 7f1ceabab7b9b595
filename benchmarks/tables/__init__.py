"""The consistent-characters paper's tables, from prompts to scores, with one command."""
