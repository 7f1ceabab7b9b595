"""Limits on the size of inputs. Each lies far above real use."""

from .layout import CHUNK

PAGES = 1000
LINE_CHARACTERS = 4000
STORY_CHARACTERS = 2_000_000
CAST = 32
NAME_CHARACTERS = 80
DESCRIPTION_CHARACTERS = 1000
REFERENCE_VIEWS = 16
# Pages are stored repeated to the least common multiple of their lengths, which soars past six chunks.
PROMPT_TOKENS = 6 * CHUNK
# A page's width or height, in pixels.
SIDES = (64, 8192)
# Distinct page sizes in a story. Each size is a run of its own, with a copy of the prompts.
SIZES = 24
TAKE = 2**31
SEED = 2**64 - 1
