"""Making a fit: drawing built-in pilot pages finely, fitting to most of them, and checking on the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import comfy.model_management
import comfy.sample
import comfy.samplers
import comfy.utils
import torch
from comfy.k_diffusion.sampling import get_sigmas_karras, sample_deis
from torch import Tensor

from ...core.errors import SamecastError
from ...core.speed.fitted.fit import RIVALS, Case, Fit
from ...core.speed.fitted.fitting import FineRun, fit_solver, nearness
from ...core.speed.fitted.plan import CHECKS, Plan
from ...core.speed.fitted.solver import Predict, Solver
from ...core.story.story import parse_story
from ..prompts import encode_story, show_pages
from ..sampling.patch import collecting
from .checkpoint import Checkpoint
from .samplers import as_sampler, fitted_pair, stock_pair

# Plain enough for any checkpoint, and for the miniature. The first few are for the check.
PROMPTS = (
    "a robot lying in the desert",
    "a cat with boots in the city",
    "a ghost in the sea",
    "a cat in the forest",
    "a robot with a scarf in the city",
    "a fish in the sea",
    "a ghost falling in the snow",
    "a cat and a robot in the desert",
    "a fish lying in the forest",
    "a ghost with boots in the desert",
    "a robot falling in the snow",
)
# A zero-terminal-SNR model starts in the thousands. Little happens above this, so one step gets here.
_ALL_NOISE = 40.0


def make_fit(checkpoint: Checkpoint, case: Case) -> Fit:
    plan = Plan.within_budget(case.evaluations)
    pilots, checked, fitted = _Pilots(checkpoint, case, plan), range(CHECKS), range(CHECKS, CHECKS + plan.pilots)
    fine = pilots.finely(fitted)
    tries = [pilots.fit(fitted, fine, fine.spread(case.evaluations, power)) for power in plan.powers]
    solver, _ = max(tries, key=lambda own: float(nearness(own[1], fine.finished).mean()))

    pairs = {name: stock_pair(name, checkpoint.sampling, case.evaluations) for name in RIVALS}
    rival = max(pairs, key=lambda name: float(nearness(pilots.draw(fitted[:1], *pairs[name]), fine.finished[:1])))
    finished = pilots.finely(checked).finished
    ours, theirs = (nearness(pilots.draw(checked, *own), finished) for own in (fitted_pair(solver), pairs[rival]))
    return Fit(case, solver, rival, float((ours - theirs).median()))


class _Pilots:
    """They are a story with nobody in it, so that they run in batches that fit in memory."""

    def __init__(self, checkpoint: Checkpoint, case: Case, plan: Plan) -> None:
        self._checkpoint, self._case, self._plan = checkpoint, case, plan
        story = parse_story((), "", "\n".join(f"{prompt} [nobody]" for prompt in PROMPTS))
        self._positive = encode_story(checkpoint.clip, story)
        self._negative = checkpoint.clip.encode_from_tokens_scheduled(checkpoint.clip.tokenize(""))
        self._progress = comfy.utils.ProgressBar(plan.cost)

    def draw(self, pilots: Sequence[int], sampler: Any, sigmas: Tensor) -> Tensor:
        """In the sampler's own scale."""

        def advance(*_: Any) -> None:
            comfy.model_management.throw_exception_if_processing_interrupted()
            self._progress.update(len(pilots))

        channels = self._checkpoint.model.get_model_object("latent_format").latent_channels
        empty = torch.zeros(len(pilots), channels, self._case.side, self._case.side)
        conds = show_pages(self._positive, shown=tuple(pilots)), self._negative
        with collecting(self._checkpoint.model) as (model, _):
            inputs = (comfy.sample.prepare_noise(empty, 0), self._case.cfg, sampler, sigmas, *conds, empty)
            drawn = comfy.sample.sample_custom(model, *inputs, callback=advance, disable_pbar=True, seed=0)
        latents: Tensor = model.model.process_latent_in(drawn.cpu())
        return latents

    def finely(self, pilots: Sequence[int]) -> FineRun:
        sampling, steps = self._checkpoint.sampling, self._plan.fine_steps
        least, most = float(sampling.sigma_min), float(sampling.sigma_max)
        first = [most] if most > 2 * _ALL_NOISE else []
        sigmas = get_sigmas_karras(steps - len(first), least, _ALL_NOISE if first else most)
        sigmas = torch.cat([torch.tensor(first), sigmas])
        seen: list[tuple[Tensor, Tensor]] = []

        def solve(predict: Predict, x: Tensor) -> Tensor:
            def model(x: Tensor, sigma: Tensor) -> Tensor:
                denoised, _ = predict(x, float(sigma[0]))
                if not denoised.isfinite().all():
                    raise SamecastError(
                        "Fitted Steps: its trial pages turned to NaN or infinity, so run the model in bf16 or fp32."
                    )
                seen.append((x.cpu().clone(), denoised.cpu()))
                return denoised

            if first:
                x = torch.lerp(model(x, sigmas[:1]), x, _ALL_NOISE / most)
            drawn: Tensor = sample_deis(model, x, sigmas[len(first) :].to(x.device), disable=True)
            return drawn

        finished = self.draw(pilots, as_sampler(solve), sigmas)
        latents, predictions = map(torch.stack, zip(*seen, strict=True))
        return FineRun(sigmas[:-1].tolist(), latents, predictions, finished)

    def fit(self, pilots: Sequence[int], fine: FineRun, sigmas: Sequence[float]) -> tuple[Solver, Tensor]:
        found: list[tuple[Solver, Tensor]] = []

        def solve(predict: Predict, x: Tensor) -> Tensor:
            found.append(fit_solver(predict, x, fine, sigmas))
            return found[0][1].to(x)

        self.draw(pilots, as_sampler(solve), torch.tensor([*sigmas, 0]))
        return found[0]
