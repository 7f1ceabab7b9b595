"""Sampling one batch from first step to last, as one call of the host's sampler."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import comfy.model_patcher
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from ...core.book.pictures import Picture
from ...core.book.rows import POSITIVE, Role, Window
from ...core.errors import SamecastError
from ...core.masks.regions import Regions
from ...core.output.result import Work
from ...core.sharing.keys import KeyValues, Subject
from ..compat.controlnet import forget_adapter_rows, window_of
from ..prompts import BOOK, Cond
from ..seams import KEY
from ..steps.conditioning import ADDED, Conds
from ..steps.evaluation import ROLE, Evaluation, Options
from ..steps.feature import Feature, Run
from .sizing import reserve


@dataclass
class Batch:
    """It answers each of the sampler's calls to the model through the features."""

    run: Run
    pictures: Sequence[Picture]
    features: Sequence[Feature[Any]]
    regions: Mapping[Picture, Regions]
    cached: Mapping[Subject, KeyValues] = field(default_factory=dict)
    # What the sampler asked of the model for each picture.
    asked: Work = field(default_factory=Work)
    _passes: Any = field(default_factory=itertools.count)
    _rows: int = 0

    def sample(self, conds: Conds, *inputs: Any) -> Tensor:
        """Gives the host's sampling its `inputs`, while the guider holds these prompts and options that lead here."""
        guider = self.run.request.guider
        before = guider.conds, guider.model_options
        guider.conds, guider.model_options = conds, self._options(guider.model_options)
        try:
            return self.run.request.run_host(*inputs)
        finally:
            guider.conds, guider.model_options = before
            for feature in self.features:
                feature.end_batch()

    def _options(self, given: Options) -> Options:
        options: Options = comfy.model_patcher.create_model_options_clone(given)
        kept = sum(feature.memory(self.pictures) for feature in self.features)
        add_wrapper_with_key(WrappersMP.PREPARE_SAMPLING, KEY, partial(reserve, kept), options, True)
        add_wrapper_with_key(WrappersMP.PREDICT_NOISE, KEY, self._count_passes, options, True)
        add_wrapper_with_key(WrappersMP.CALC_COND_BATCH, KEY, self._evaluate, options, True)
        layers = options["transformer_options"]
        if cache := layers.get("easycache"):
            # A new one, because after its own reset it skips every step.
            layers["easycache"] = cache.clone().prepare_timesteps(self.run.request.sampling)
        if (slots := [picture.slot or 0 for picture in self.pictures]) != list(range(self.run.request.page_count)):
            layers["ad_params"] = window_of(slots, self.run.request.page_count)
        return options

    def _count_passes(self, executor: Any, *args: Any, **kwargs: Any) -> Any:
        self._passes = itertools.count()
        return executor(*args, **kwargs)

    def _evaluate(
        self, executor: Any, model: Any, conds: list[list[Cond] | None], x: Tensor, sigma: Tensor, options: Options
    ) -> Any:
        request, level = self.run.request, float(sigma[0])
        # Positions in the host's list of conds differ between guiders, so a branch is known by its prompts.
        names = {prompts[0]["uuid"]: name for name, prompts in request.guider.conds.items() if prompts}
        branches = [names.get(prompts[0]["uuid"], "other") if prompts else None for prompts in conds]
        active = [
            _with_roles(prompts, branch, level, x.shape[-2:]) if prompts and branch else None
            for prompts, branch in zip(conds, branches, strict=True)
        ]
        self.asked += self._work(active, x)
        if not request.book and not self.features:
            self.run.work += self._work(active, x) * len(self.pictures)
            return executor(model, conds, x, sigma, options)
        if len(x) != len(self.pictures):
            raise SamecastError("Samecast: the sampler or another node changed the batch mid-run, so remove it.")
        evaluation = Evaluation(
            model=model,
            conds=active,
            branches=branches,
            x=x,
            level=level,
            options=options,
            step=request.steps.at(level),
            nth_pass=next(self._passes),
            pictures=self.pictures,
            regions=self.regions,
            cached=self.cached,
            # A guider may run a branch on another model, whose layers we do not know.
            features=self.features if model is request.guider.inner_model else (),
        )

        def call(evaluation: Evaluation) -> Any:
            run_model = partial(self._run_model, executor, sigma)
            return _through((feature.call for feature in evaluation.features), run_model)(evaluation)

        return _through((feature.evaluate for feature in self.features), call)(evaluation)

    def _run_model(self, executor: Any, sigma: Tensor, evaluation: Evaluation) -> Any:
        work = self._work(evaluation.conds, evaluation.x)
        self.run.work += work * len(self.pictures)
        if work.rows != self._rows:
            self._rows = work.rows
            forget_adapter_rows(self.run.request.guider.conds)
        return executor(evaluation.model, evaluation.conds, evaluation.x, sigma, evaluation.options)

    def _work(self, conds: Iterable[list[Cond] | None], x: Tensor) -> Work:
        prompts = [cond.get("cross_attn") for branch in conds for cond in branch or ()]
        # The host repeats a call's prompts to one length.
        words = math.lcm(*(prompt.shape[1] for prompt in prompts if prompt is not None))
        return Work(1, self.run.request.layout.flops((x.shape[-2], x.shape[-1]), words)) * len(prompts)


def _with_roles(conds: list[Cond], branch: str, level: float, size: Sequence[int]) -> list[Cond]:
    """The prompts of a branch that are active at this noise level, each with its role."""
    active = {
        index: cond
        for index, cond in enumerate(conds)
        if cond.get("timestep_end", -math.inf) <= level <= cond.get("timestep_start", math.inf)
    }
    windows = {index: _window(cond, size) for index, cond in active.items()}
    whole = [index for index in active if not windows[index]]
    main = min(whole, key=lambda index: (BOOK not in active[index], "mask" in active[index]), default=None)
    return [
        {
            **cond,
            # The host copies a prompt, uuid and all, to pair up areas and hints.
            "uuid": uuid.uuid5(cond["uuid"], f"{branch} {index}"),
            ROLE: Role(
                branch, index, windows[index], index == main, ADDED in cond and branch == POSITIVE, cond.get(ADDED, 0)
            ),
        }
        for index, cond in active.items()
    ]


def _window(cond: Cond, size: Sequence[int]) -> Window | None:
    if "area" not in cond:
        return None
    half = len(cond["area"]) // 2
    (height, width), (top, left) = cond["area"][half - 2 : half], cond["area"][-2:]
    window = (top / size[0], left / size[1], min((top + height) / size[0], 1), min((left + width) / size[1], 1))
    return None if window == (0, 0, 1, 1) else window


def _through(wrappers: Iterable[Callable[..., Any]], inner: Callable[..., Any]) -> Callable[..., Any]:
    """`inner` inside the wrappers, the first outermost."""
    for wrapper in reversed(list(wrappers)):
        inner = partial(wrapper, inner=inner)
    return inner
