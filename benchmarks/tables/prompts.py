"""Sets of prompts: ConsiStory+'s, and the miniature's own."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import yaml

from ...core.errors import SamecastError
from ...core.story.cast import add_character
from ...miniature.pictures import KINDS
from ...miniature.studio import miniature, run_node
from ..harness import grounds_of

# A name that no prompt uses as a word.
NAME = "Zedwick"


@dataclass(frozen=True)
class PromptSet:
    name: str
    style: str
    description: str
    subject: str
    settings: tuple[str, ...]

    @property
    def pages(self) -> str:
        return "\n".join(f"{NAME} {setting}" for setting in self.settings)

    @property
    def captions(self) -> list[str]:
        return [" ".join(filter(None, (self.style, self.description, setting))) for setting in self.settings]


def read_sets(path: Path) -> list[PromptSet]:
    """Reads a ConsiStory+ file. Its `subject` is our description, and its `concept_token` our subject."""
    try:
        groups = yaml.safe_load(path.read_bytes())
        sets = [
            PromptSet(
                f"{group}-{index:02}",
                entry["style"],
                entry["subject"],
                entry["concept_token"],
                tuple(entry["settings"]),
            )
            for group, entries in groups.items()
            for index, entry in enumerate(entries)
        ]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise SamecastError(f"{path} is not in ConsiStory+'s form ({error!r}), so give its YAML file.") from error
    for prompts in sets:
        # A set's name becomes a folder's.
        if not prompts.name.replace("-", "").replace("_", "").isalnum() or len(prompts.settings) < 2:
            raise SamecastError(
                f"{path}: set {prompts.name!r} needs a name of plain letters, and two settings or more."
            )
    return sets


def miniature_sets() -> list[PromptSet]:
    kinds = [KINDS[story % len(KINDS)] for story in range(2 * len(KINDS))]
    return [
        PromptSet(
            f"{kind}-{story:02}", "", f"a {kind}", kind, tuple(f"in the {ground}" for ground in grounds_of(story))
        )
        for story, kind in enumerate(kinds)
    ]


def check_sets(sets: list[PromptSet]) -> None:
    """Puts each set through Story Prompts with SDXL's tokenizer, so that a bad one stops the run before it starts."""
    for prompts in sets:
        try:
            cast = add_character((), NAME, prompts.description, prompts.subject)
            run_node(
                "StoryPrompts",
                clip=miniature()[1],
                cast=cast,
                style=prompts.style,
                pages=prompts.pages,
                width=64,
                height=64,
            )
        except SamecastError as error:
            raise SamecastError(f"Set {prompts.name}: {error}") from error
