"""FreqTS: whole transformer stacks on the selected tokens, and cached results for the rest."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

from torch import Tensor

from ...core.book.pictures import Picture
from ...core.book.rows import POSITIVE
from ...core.layout import StackKey
from ...core.masks.regions import Grid
from ...core.speed.freqts.caches import Caches, StackPass, numbers_a_row
from ...core.speed.freqts.selection import FEWEST_STEPS, Selection
from ...kernels.pruning import take
from ..compat.neighbours import why_no_freqts
from ..steps.batch import Batch, Evaluation, Options
from ..steps.feature import Call, Feature
from ..steps.layers import SELECTED, Attention, hooked, on_grid, upload, with_options


class FreqTS(Feature[Selection]):
    order = 60
    patches_layers = saves_time = True
    _groups = 0
    _running: StackPass | None = None
    _batch: Batch | None = None

    def start(self, earlier: Sequence[Feature[Any]]) -> bool:
        setup = self.setup
        if self.settings.high_share == 1:
            return False
        if not self.may_save("FreqTS", why_no_freqts(setup.layout, setup.guider.model_options), FEWEST_STEPS):
            return False
        skipped = {step for own in earlier for step in own.skips}
        self._low_keeps = self.settings.partial_steps(setup.steps.count, skipped, setup.layout.whole_every)
        self._caches = Caches(self.settings)
        self._bytes = setup.bytes_a_number * numbers_a_row(setup.layout, setup.size)
        self.group_size = max(self.settings.cache_megabytes * 2**20 // self._bytes, 1)
        return bool(self._low_keeps)

    def memory(self, group: Sequence[Picture]) -> float:
        return len(group) * self._bytes

    def kind(self, picture: Picture, evaluation: Evaluation) -> Hashable:
        """A batch runs in part only if all its rows have caches, which must not hang on its other pages."""
        guided = picture in evaluation.guided
        return frozenset(role for role in self._caches.roles(picture) if guided or role.branch == POSITIVE)

    def call(self, batch: Batch, inner: Call) -> list[Tensor]:
        if batch.evaluation.nth_pass:
            return inner(batch)
        self._caches.begin(batch.pictures, batch.roles.values(), self._low_keeps.get(batch.evaluation.step))
        stacks = self.setup.layout.stacks
        batch = hooked(with_options(batch, **{SELECTED: None}), "attn1", stacks, self._self_attention)
        if batch.options["transformer_options"].get("patches_replace", {}).get("attn2"):
            batch = hooked(batch, "attn2", stacks, self._cross_attention)
        with ExitStack() as hooks:
            self._batch = batch
            hooks.callback(setattr, self, "_batch", None)
            self.setup.family.hook_stacks(batch.evaluation.model, self, hooks)
            outputs = inner(batch)
        self._caches.rank()
        return outputs

    def forget(self) -> None:
        self._groups += 1
        self._running = None
        self._caches.clear()

    def finish(self, sampled: Collection[Picture]) -> None:
        if len(sampled) > self.group_size and self._groups > 1:
            self.notes.append(f"FreqTS drew the pages in {self._groups} groups. More cache_megabytes is quicker.")

    def enter(self, tokens: Tensor, stack: StackKey, grid: Grid, options: Options) -> Tensor:
        assert self._batch is not None
        rows = self._batch.rows(options, len(tokens))
        if not (selected := self._caches.select(rows, stack, grid)):
            self._running = StackPass(tokens, grid, self._caches.refill(rows, stack, tokens, grid), None)
            options[SELECTED] = None
            return tokens
        positions, options[SELECTED] = upload(selected[0], tokens), selected[0].numpy()
        self._running = StackPass(tokens, grid, selected[1], positions)
        shape = next(own for own in self.setup.layout.stacks if own.key == stack)
        self.flops -= (tokens.shape[:2].numel() - positions.numel()) * shape.token_flops(tokens.shape[1])
        return take(tokens, positions)

    def attend(self, block: int, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor] | None:
        assert self._running is not None
        if self._running.positions is not None:
            return self._running.with_kept(block, k, v)
        self._running.keep(k, v)
        return None

    def _self_attention(self, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        whole = self.attend(options["block_index"], on_grid(k, options), on_grid(v, options))
        return owner(q, *(whole or (k, v)), options)

    def _cross_attention(self, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        """An owner may infer the grid from the number of tokens, as IPAdapter's regional masks do."""
        if not self._running or self._running.positions is None:
            return owner(q, k, v, options)
        spread = self._running.spread(q, q.new_zeros(*self._running.entered.shape[:2], q.shape[2]))
        return take(owner(spread, k, v, options), self._running.positions)

    def leave(self, out: Tensor) -> Tensor:
        assert self._running is not None
        out, self._running = self._running.leave(out), None
        return out
