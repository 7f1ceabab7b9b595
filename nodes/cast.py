"""The nodes that say who and where a story is about."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..core import limits
from ..core.errors import SamecastError
from ..core.story.cast import Cast, add_character, add_place
from ..host.hooks import hooks_in
from ..host.saved.cast import load_cast, look_of
from .folders import GRAPH, BookNode, book_input, graph_of, opened
from .inputs import CATEGORY, as_mask_batch

CastType = io.Custom("SAMECAST_CAST")


def _take_input() -> io.Input:
    tooltip = "Each number gives another portrait, and so another look on all of its pages."
    return io.Int.Input("take", default=0, min=0, max=limits.TAKE, optional=True, tooltip=tooltip)


def _with_origin(node: Any, cast: Cast) -> io.NodeOutput:
    """A saved book must know the newest member's reference and hooks again after a restart."""
    *others, member = cast
    if member.reference is not None or member.hooks:
        member = replace(member, origin=graph_of(node).signature("reference", "reference_mask", "hooks", by_page=False))
    return io.NodeOutput((*others, member))


class CharacterNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastCharacter",
            display_name="Character",
            category=CATEGORY,
            description="Someone, or something, that should look the same on every page.",
            inputs=[
                io.String.Input("name", default="Pip", tooltip="What the story calls this character."),
                io.String.Input(
                    "description",
                    multiline=True,
                    default="a small fox with a green scarf",
                    tooltip="The prompt text that stands in for the name.",
                ),
                io.String.Input("subject", default="fox", tooltip="The description's words for what it is."),
                CastType.Input("cast", optional=True, tooltip="The other characters. Chain one node for each."),
                io.Latent.Input(
                    "reference",
                    optional=True,
                    tooltip="A picture through VAE Encode, which locks the look. A batch is several views.",
                ),
                io.Mask.Input(
                    "reference_mask",
                    optional=True,
                    tooltip="Where the character is in the reference, either way round. Blank means find it.",
                ),
                io.String.Input(
                    "aliases", default="", optional=True, tooltip="Other names in the story, such as: Pippa, the cub."
                ),
                io.String.Input(
                    "pronouns",
                    default="",
                    optional=True,
                    tooltip="he, she, they, it or I. A line can then use it where only this character fits.",
                ),
                io.String.Input(
                    "outfit",
                    default="",
                    optional=True,
                    tooltip="The usual clothes, kept out of the description. [Pip wears a raincoat] replaces them.",
                ),
                io.Hooks.Input(
                    "hooks", optional=True, tooltip="From Create Hook LoRA. It acts on this character's pages only."
                ),
                _take_input(),
            ],
            outputs=[CastType.Output(display_name="cast", tooltip="For Story Prompts, or the next Character.")],
            hidden=GRAPH,
        )

    @classmethod
    def execute(
        cls,
        name: str,
        description: str,
        subject: str,
        cast: Cast = (),
        reference: dict[str, Any] | None = None,
        reference_mask: Tensor | None = None,
        aliases: str = "",
        pronouns: str = "",
        outfit: str = "",
        hooks: Any = None,
        take: int = 0,
    ) -> io.NodeOutput:
        picture = None if reference is None else reference["samples"]
        cast, mask = cast or (), as_mask_batch(reference_mask)
        others = (aliases, pronouns, outfit, hooks_in(hooks, name, cast), take)
        return _with_origin(cls, add_character(cast, name, description, subject, picture, mask, *others))


class PlaceNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastPlace",
            display_name="Place",
            category=CATEGORY,
            description="Somewhere that should look the same on every page that names it.",
            inputs=[
                io.String.Input("name", default="Attic", tooltip="What the story calls this place."),
                io.String.Input(
                    "description",
                    multiline=True,
                    default="a cosy attic with a round window",
                    tooltip="The prompt text that stands in for the name.",
                ),
                CastType.Input("cast", optional=True, tooltip="The characters and other places, in any order."),
                io.Latent.Input(
                    "reference",
                    optional=True,
                    tooltip="A picture of the empty place, through VAE Encode, which locks the look.",
                ),
                _take_input(),
            ],
            outputs=[
                CastType.Output(display_name="cast", tooltip="For Story Prompts, or the next Character or Place.")
            ],
            hidden=GRAPH,
        )

    @classmethod
    def execute(
        cls, name: str, description: str, cast: Cast = (), reference: dict[str, Any] | None = None, take: int = 0
    ) -> io.NodeOutput:
        picture = None if reference is None else reference["samples"]
        return _with_origin(cls, add_place(cast or (), name, description, picture, take))


class LoadCast(BookNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastLoadCast",
            display_name="Load Cast",
            category=CATEGORY,
            description="Starts a book with another book's characters and places, as they look there.",
            inputs=[
                book_input(),
                io.Vae.Input("vae", tooltip="The checkpoint's VAE, which reads the portraits."),
                CastType.Input("cast", optional=True, tooltip="Newcomers. One takes the place of a namesake."),
            ],
            outputs=[CastType.Output(display_name="cast", tooltip="For Story Prompts, or the next Character.")],
        )

    @classmethod
    def fingerprint_inputs(cls, book: str | None = None, **_: Any) -> Any:
        """It runs again only if the book's cast has changed."""
        with contextlib.suppress(SamecastError), opened(book or "", "Load Cast", create=False) as folder:
            return repr([(member, look_of(folder, member)) for member in folder.record.cast])
        return super().fingerprint_inputs()

    @classmethod
    def execute(cls, book: str, vae: Any, cast: Cast = ()) -> io.NodeOutput:
        with opened(book, "Load Cast", create=False) as folder:
            return io.NodeOutput(load_cast(folder, vae, cast or ()))
