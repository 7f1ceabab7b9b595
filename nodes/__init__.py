"""The nodes: schemas, tooltips and input errors. Ids, input names and widget order are in users' saved workflows."""

from __future__ import annotations

from comfy_api.latest import ComfyExtension, io

from . import routes
from .cast import CharacterNode, LoadCast, PlaceNode
from .drawing import DrawBook, RetouchPages
from .pages import LoadPages, PagePrompts, SavePages
from .patches import SharedAttentionNode, SubjectMask
from .printing import PrintBook
from .samplers import AdaptiveCFGSampler, FreqTSSearch
from .sheet import StorySheet
from .speed import AdaptiveCFGNode, FittedStepsNode, FreqTSNode, StepForecastNode, TokenPruningNode
from .story import PickPages, StoryPrompts

NODES: list[type[io.ComfyNode]] = [
    CharacterNode,
    PlaceNode,
    LoadCast,
    StoryPrompts,
    SharedAttentionNode,
    SubjectMask,
    FittedStepsNode,
    TokenPruningNode,
    FreqTSNode,
    FreqTSSearch,
    StepForecastNode,
    AdaptiveCFGNode,
    AdaptiveCFGSampler,
    DrawBook,
    RetouchPages,
    PickPages,
    StorySheet,
    SavePages,
    LoadPages,
    PagePrompts,
    PrintBook,
]


class SamecastExtension(ComfyExtension):
    async def on_load(self) -> None:
        routes.register()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES
