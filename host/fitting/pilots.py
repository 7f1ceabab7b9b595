"""Making a fit: drawing built-in pilot pages finely, fitting to them, and checking against stock samplers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import comfy.model_management
import comfy.sample
import comfy.utils
import torch
from comfy.k_diffusion.sampling import sample_deis
from torch import Tensor

from ...core.errors import SamecastError
from ...core.speed.fitted.budget import FINE_STEPS, HEAT, cost, count_pilots
from ...core.speed.fitted.fit import Case, Fit
from ...core.speed.fitted.fitting import FineRun, fit_solver, nearness
from ...core.speed.fitted.solver import Predict, Solver
from ...core.story.story import parse_story
from ..families.noise import ALL_NOISE, noise_of
from ..prompts import encode_story, show_pages
from ..sampling.patch import collecting
from .checkpoint import Checkpoint
from .samplers import as_sampler, stock_pair

# Plain enough for any checkpoint, and for the miniature.
PROMPTS = (
    "a cat in the forest",
    "a robot with a scarf in the city",
    "a fish in the sea",
    "a ghost falling in the snow",
    "a cat and a robot in the desert",
    "a fish lying in the forest",
    "a ghost with boots in the desert",
    "a robot falling in the snow",
    "a cat with boots in the city",
    "a robot lying in the desert",
    "a ghost in the sea",
)


def make_fit(checkpoint: Checkpoint, case: Case) -> Fit:
    everyone = range(count_pilots(case.evaluations))
    pilots = _Pilots(checkpoint, case, cost(len(everyone), case.evaluations))
    fine, noise = pilots.finely(everyone), noise_of(checkpoint.sampling)
    solver, ours = pilots.fit(everyone, fine, fine.spread(case.evaluations, noise.by_ratio))

    pairs = {name: stock_pair(name, checkpoint.model, case.evaluations) for name in noise.rivals}
    heat = {name: pilots.draw(everyone[:HEAT], *pair) for name, pair in pairs.items()}
    rival = max(heat, key=lambda name: float(nearness(heat[name], fine.finished[:HEAT]).mean()))
    theirs = torch.cat([heat[rival], pilots.draw(everyone[HEAT:], *pairs[rival])])
    # The median, since a pilot that forks is 20 dB off, for either side.
    leads = nearness(ours, fine.finished) - nearness(theirs, fine.finished)
    return Fit(case, solver, rival, float(leads.quantile(0.5)))


class _Pilots:
    """They are a story with nobody in it, so that they run in batches that fit in memory."""

    def __init__(self, checkpoint: Checkpoint, case: Case, cost: int) -> None:
        self._checkpoint, self._case = checkpoint, case
        story = parse_story((), "", "\n".join(f"{prompt} [nobody]" for prompt in PROMPTS))
        self._positive = encode_story(checkpoint.clip, story)
        self._negative = checkpoint.clip.encode_from_tokens_scheduled(checkpoint.clip.tokenize(""))
        self._progress = comfy.utils.ProgressBar(cost)

    def draw(self, pilots: Sequence[int], sampler: Any, sigmas: Tensor) -> Tensor:
        """The pilots' latents, in the sampler's own scale."""

        def advance(_: int, __: Tensor, ___: Tensor, calls: int) -> None:
            comfy.model_management.throw_exception_if_processing_interrupted()
            self._progress.update(len(pilots) * (len(sigmas) - 1) / calls)

        empty = torch.zeros(len(pilots), 1, self._case.side, self._case.side)
        empty = comfy.sample.fix_empty_latent_channels(self._checkpoint.model, empty)
        conds = show_pages(self._positive, shown=tuple(pilots)), self._negative
        with collecting(self._checkpoint.model) as (model, _):
            inputs = (comfy.sample.prepare_noise(empty, 0), self._case.cfg, sampler, sigmas, *conds, empty)
            drawn = comfy.sample.sample_custom(model, *inputs, callback=advance, disable_pbar=True, seed=0)
        latents: Tensor = model.model.process_latent_in(drawn.cpu())
        return latents

    def finely(self, pilots: Sequence[int]) -> FineRun:
        sigmas = noise_of(self._checkpoint.sampling).fine_sigmas(self._checkpoint.sampling, FINE_STEPS)
        leaps = int(sigmas[0] > 2 * ALL_NOISE)
        # For each batch, the latents and the prediction at each step.
        seen: list[list[Tensor]] = []

        def solve(predict: Predict, x: Tensor) -> Tensor:
            seen.append([])

            def model(x: Tensor, sigma: Tensor) -> Tensor:
                denoised, _ = predict(x, float(sigma[0]))
                if not denoised.isfinite().all():
                    raise SamecastError(
                        "Fitted Steps: its trial pages turned to NaN or infinity, so run the model in bf16 or fp32."
                    )
                seen[-1].append(torch.stack([x, denoised]).cpu())
                return denoised

            if leaps:
                x = torch.lerp(model(x, sigmas[:1]), x, ALL_NOISE / float(sigmas[0]))
            drawn: Tensor = sample_deis(model, x, sigmas[leaps:].to(x.device), disable=True)
            return drawn

        finished = self.draw(pilots, as_sampler(solve), sigmas)
        latents, predictions = torch.cat([torch.stack(steps, 1) for steps in seen], 2)
        return FineRun(sigmas[:-1].tolist(), latents, predictions, finished)

    def fit(self, pilots: Sequence[int], fine: FineRun, sigmas: Sequence[float]) -> tuple[Solver, Tensor]:
        def predict_all(x: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
            """Each step's weights need every pilot, so each step is a sampling of its own, batch by batch."""
            found: list[tuple[Tensor, Tensor]] = []

            def once(predict: Predict, batch: Tensor) -> Tensor:
                found.append(predict(x[sum(len(part) for part, _ in found) :][: len(batch)].to(batch), sigma))
                return batch

            self.draw(pilots, as_sampler(once), torch.tensor([sigma, 0]))
            denoised, guidance = (torch.cat(parts).cpu() for parts in zip(*found, strict=True))
            return denoised, guidance

        return fit_solver(predict_all, fine.latents[0], fine, sigmas)
