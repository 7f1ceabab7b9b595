"""Answering the sampler for one group of pictures, from first step to last. Most runs are a single group."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from ...core.book.pictures import Picture
from ...core.book.rows import POSITIVE
from ...core.errors import SamecastError
from ...core.layout import CHUNK
from ...core.masks.regions import Regions
from ...core.memory.lendings import Lenders
from ...core.output.result import Work
from ...core.sharing.batches import in_batches, in_latent_order
from ..compat.controlnet import rewind_controls, window_of
from ..key import KEY
from ..steps.batch import Batch, Evaluation, Options
from ..steps.conds import Conds, Entry, is_active, rewind_hooks
from ..steps.feature import Feature, Setup
from ..steps.finished import Finished
from ..steps.layers import with_options
from ..steps.lone_conds import LoneConds


class Group:
    def __init__(
        self,
        setup: Setup,
        features: Sequence[Feature[Any]],
        pictures: Sequence[Picture],
        regions: Mapping[Picture, Regions],
        lenders: Lenders,
        at_once: int,
        like: Tensor,
        references: Mapping[Picture, Sequence[Tensor]],
    ) -> None:
        self._setup, self._features, self._regions, self._at_once = setup, features, regions, at_once
        self._lenders = lenders
        # Each after its sources. `pages` are the same in the sampler's order.
        self._sampled = [picture for picture in pictures if picture.finished is None]
        self.pages = in_latent_order(self._sampled)
        self._rows = {page: row for row, page in enumerate(self.pages)}
        self._finished = {
            own: Finished(own, setup.guider.inner_model, like) for own in pictures if own not in self._rows
        }
        latents = {picture: own.latent for picture, own in self._finished.items()}
        self._conds = (
            LoneConds(setup, references, like)
            if setup.pages_alone
            else Conds(setup.guider, setup.book, setup.page_count, latents)
        )
        self._passes = itertools.count()
        self.work = self.work_of_a_plain_page = Work()

    @contextmanager
    def answering(self, options: Options) -> Iterator[None]:
        """While this lasts, a sampler with these options gets its predictions from the group."""
        guider = self._setup.guider
        rewind_hooks(guider)
        rewind_controls(guider.conds)
        add_wrapper_with_key(WrappersMP.CALC_COND_BATCH, KEY, self._evaluate, options, True)
        add_wrapper_with_key(WrappersMP.PREDICT_NOISE, KEY, self._count_passes, guider.model_options, True)
        try:
            yield
        finally:
            del guider.model_options["transformer_options"]["wrappers"][WrappersMP.PREDICT_NOISE][KEY]
            for feature in self._features:
                feature.forget()

    def _count_passes(self, executor: Any, *args: Any, **kwargs: Any) -> Any:
        self._passes = itertools.count()
        return executor(*args, **kwargs)

    def _evaluate(
        self, executor: Any, model: Any, conds: list[list[Entry] | None], x: Tensor, sigma: Tensor, options: Options
    ) -> Any:
        setup, level = self._setup, float(sigma[0])
        rows = sum(is_active(entry, level) for own in conds for entry in own or ())
        self.work_of_a_plain_page += self._work(rows, x)
        if not setup.book and not self._features:
            self.work = self.work_of_a_plain_page * len(self.pages)
            return executor(model, conds, x, sigma, options)
        if len(x) != len(self.pages):
            raise SamecastError("Samecast: the sampler or another node changed the batch mid-run, so remove it.")
        evaluation = Evaluation(
            model=model,
            conds=conds,
            branches=[self._conds.branch_of(entries) for entries in conds],
            x=x,
            level=level,
            options=options,
            step=setup.steps.at(level),
            nth_pass=next(self._passes),
            pages=self.pages,
            regions=self._regions,
            lenders=self._lenders,
            pictures=self._sampled,
            guided=self._rows,
            # A guider may run a branch on another model, whose layers we do not know.
            features=self._features if model is setup.guider.inner_model else (),
        )
        return _through((own.evaluate for own in self._features), partial(self._in_batches, executor))(evaluation)

    def _in_batches(self, executor: Any, evaluation: Evaluation) -> list[Tensor]:
        lineup, x = self._setup.lineup, evaluation.x
        # The host may part a branch's prompts, and run a reader's before the one under which its source lends.
        several = any(sum(is_active(entry, evaluation.level) for entry in own or ()) > 1 for own in evaluation.conds)
        apart = several and evaluation.shares and not lineup.mutual
        batches = in_batches(lineup, evaluation.pictures, self._at_once, partial(self._kind, evaluation), apart)
        call = _through((own.call for own in evaluation.features), partial(self._call, executor))
        outputs = [torch.zeros_like(x) for _ in evaluation.conds]
        for pictures in batches:
            batch = self._batch(evaluation, pictures, last=pictures is batches[-1])
            # Finished pictures come after the pages, and the sampler has no row for them.
            rows, predictions = [self._rows[own] for own in pictures if own in self._rows], call(batch)
            for slot, branch in enumerate(evaluation.branches if rows else ()):
                # The positive stands in for a branch that an unguided batch did not run.
                ran = evaluation.branches.index(POSITIVE) if branch and batch.conds[slot] is None else slot
                outputs[slot][rows] = predictions[ran][: len(rows)]
        return outputs

    def _kind(self, evaluation: Evaluation, picture: Picture) -> Hashable:
        finished, mutual = self._finished.get(picture), self._setup.lineup.mutual
        # A reference takes no hints or masks, and a hidden anchor may have none.
        if finished:
            mixes = self._conds.are_bare and not mutual and finished.latent.shape[2:] == evaluation.x.shape[2:]
        else:
            mixes = self._conds.are_bare or mutual or picture.row is not None
        features = (feature.kind(picture, evaluation) for feature in evaluation.features)
        apart = finished.latent.shape if finished else "hidden"
        # A batch repeats its negatives to a common length, which stays short while each adds one chunk at most.
        unwanted = max(0 if picture.negative is None else picture.negative.shape[1], CHUNK)
        return None if mixes else (apart, picture.slot is None), picture in evaluation.guided, unwanted, *features

    def _batch(self, evaluation: Evaluation, pictures: list[Picture], last: bool) -> Batch:
        x = torch.cat([self._input(evaluation, picture) for picture in pictures])
        cuts = [
            self._conds.cut(entries, branch, pictures, evaluation.level, x.shape[-2:])
            if entries and branch and (branch == POSITIVE or pictures[0] in evaluation.guided)
            else None
            for entries, branch in zip(evaluation.conds, evaluation.branches, strict=True)
        ]
        conds = [None if cut is None else [entry for entry, _ in cut] for cut in cuts]
        roles = {entry["uuid"]: role for cut in cuts for entry, role in cut or ()}
        batch = Batch(evaluation, pictures, x, conds, roles, evaluation.options, last)
        pages, total = [picture.slot or 0 for picture in pictures], self._setup.page_count
        return batch if pages == list(range(total)) else with_options(batch, ad_params=window_of(pages, total))

    def _input(self, evaluation: Evaluation, picture: Picture) -> Tensor:
        finished = self._finished.get(picture)
        return finished.at(evaluation.level) if finished else evaluation.x[self._rows[picture]][None]

    def _call(self, executor: Any, batch: Batch) -> Any:
        self.work += self._work(len(batch.roles) * len(batch.x), batch.x)
        sigma = batch.x.new_full([len(batch.x)], batch.evaluation.level)
        return executor(batch.evaluation.model, batch.conds, batch.x, sigma, batch.options)

    def _work(self, rows: int, x: Tensor) -> Work:
        return Work(1, self._setup.layout.flops((x.shape[-2], x.shape[-1]))) * rows


def _through(wrappers: Iterable[Callable[..., Any]], inner: Callable[..., Any]) -> Callable[..., Any]:
    """`inner` inside the wrappers, the first outermost."""
    for wrapper in reversed(list(wrappers)):
        inner = partial(wrapper, inner=inner)
    return inner
