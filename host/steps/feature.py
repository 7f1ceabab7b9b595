"""How a method takes part in a run. Every hook here leaves the run as it is, so a method overrides only its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor

from ...core.book.book import Book
from ...core.book.pictures import Picture
from ...core.layout import Layout, Size
from ...core.sharing.lineup import Lineup
from ...core.speed.steps import Steps
from ..compat.samplers import why_no_speed
from ..families.family import Family, Route
from .batch import Batch, Evaluation
from .course import Course

Settings = TypeVar("Settings")
# Each gives one prediction for each branch.
Evaluate = Callable[[Evaluation], list[Tensor]]
Call = Callable[[Batch], list[Tensor]]


@dataclass(frozen=True)
class Setup:
    """What is known of a run before it samples."""

    guider: Any
    sampler: Any
    steps: Steps
    adds_noise: bool
    family: Family
    size: Size
    book: Book | None
    lineup: Lineup
    # Whether Fitted Steps chose the sampler and the steps.
    fitted: bool

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @property
    def page_count(self) -> int:
        return self.book.story.count if self.book else len(self.lineup.pictures)

    @property
    def pages_alone(self) -> bool:
        """Only on a UNet can prompts of any length share a batch."""
        return self.family.route is not Route.ATTENTION and bool(self.book or self.lineup.routing)

    @property
    def sampling(self) -> Any:
        return self.guider.model_patcher.get_model_object("model_sampling")

    def sigma_at(self, percent: float) -> float:
        return float(self.sampling.percent_to_sigma(percent))

    @property
    def rows_a_page(self) -> int:
        return sum(map(len, self.guider.original_conds.values()))

    @property
    def bytes_a_number(self) -> int:
        """Across all of a page's rows."""
        patcher = self.guider.model_patcher
        dtype = patcher.get_model_object("manual_cast_dtype") or patcher.model_dtype()
        return int(dtype.itemsize) * self.rows_a_page


class Feature(Generic[Settings]):
    """One method, for one run."""

    # A lower one wraps a higher, whatever the order of the nodes.
    order: ClassVar[int]
    patches_layers: ClassVar[bool] = False
    saves_time: ClassVar[bool] = False
    # Steps on which it keeps the model from running.
    skips: Collection[int] = ()
    # The most pictures that it can see through a run together.
    group_size: float = math.inf
    # Whether it may send some pages to the model without the others.
    parts_pages = False

    def __init__(self, settings: Settings, setup: Setup) -> None:
        self.settings = settings
        self.setup = setup
        self.notes: list[str] = []
        # What it has added to the model's work, or below 0, saved.
        self.flops = 0

    @classmethod
    def steer(cls, settings: Settings, course: Course) -> Course:
        """Before the run is planned."""
        return course

    def start(self, earlier: Sequence[Feature[Any]]) -> bool:
        """Plans the run. False if it has nothing to do in it."""
        raise NotImplementedError

    def may_save(self, node: str, reason: str | None = None, fewest_under_lcm: int | None = None) -> bool:
        """For a speed node. If it must stay off, the report says why."""
        if reason := why_no_speed(self.setup.sampler, self.setup.steps, fewest_under_lcm) or reason:
            self.notes.append(f"{node} is off, because {reason}.")
        return not reason

    def has_attention(self, node: str) -> bool:
        """For a node that works through the host's attention patches. Where they do not reach, the report says so."""
        if not (reached := self.setup.family.route is Route.ATTENTION):
            self.notes.append(f"{node} is off, because it works only on SDXL, SD 1.5 and SD 2.")
        return reached

    def memory(self, group: Sequence[Picture]) -> float:
        """The bytes that it keeps on the device between model calls."""
        return 0

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        return inner(evaluation)

    def kind(self, picture: Picture, evaluation: Evaluation) -> Hashable:
        """Only pictures of one kind share a batch."""
        return None

    def call(self, batch: Batch, inner: Call) -> list[Tensor]:
        return inner(batch)

    def forget(self) -> None:
        """A group has ended, well or not."""

    def finish(self, sampled: Collection[Picture]) -> None:
        """The run has ended well. The pictures that were not `sampled` were remembered."""
