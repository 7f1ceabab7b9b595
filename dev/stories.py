"""Defines the command-line options that put the user's own story into a shipped workflow."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from .workflow import Workflow


def add_story_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--story", type=Path, help="a UTF-8 text file with one page a line")
    parser.add_argument(
        "--character",
        nargs=3,
        action="append",
        metavar=("NAME", "DESCRIPTION", "SUBJECT"),
        help="once for each character, in place of Pip the cat",
    )
    parser.add_argument("--style", help="goes in front of every page")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--size", type=int, help="a page's width and height")


def read_story(options: argparse.Namespace) -> str | None:
    try:
        return None if options.story is None else str(options.story.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        sys.exit(f"{options.story} is not UTF-8 text, so save it again as plain text in UTF-8.")
    except OSError as error:
        sys.exit(f"Cannot read {options.story}: {error.strerror}.")


def tell(workflow: Workflow, story: str | None, options: argparse.Namespace) -> None:
    """Changes a one-character workflow as the options ask."""
    wanted = {
        "SamecastStoryPrompts": {"pages": story, "style": options.style, "width": options.size, "height": options.size},
        "SamecastDrawBook": {"seed": options.seed, "steps": options.steps},
    }
    for kind, values in wanted.items():
        workflow.set(kind, **{name: value for name, value in values.items() if value is not None})
    (prompts,) = workflow.nodes("SamecastStoryPrompts")
    for index, (name, description, subject) in enumerate(options.character or ()):
        node = workflow.insert_before(prompts, "cast", "SamecastCharacter") if index else "SamecastCharacter"
        workflow.set(node, name=name, description=description, subject=subject)


def new_folder(parent: Path, name: str) -> Path:
    """Makes a new numbered folder, so that an earlier run's pictures are never overwritten."""
    number = 1
    while (folder := parent / f"{name}-{number}").exists():
        number += 1
    folder.mkdir(parents=True)
    return folder
