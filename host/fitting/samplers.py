"""Our solver, and the stock pairs, as the host's samplers and sigmas."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import comfy.samplers
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ...core.speed.fitted.solver import Predict, Solver
from ..steps.evaluation import Options


def as_sampler(solve: Callable[[Predict, Tensor], Tensor]) -> Any:
    def sample_fitted(
        model: Any, x: Tensor, sigmas: Tensor, extra_args: Options, callback: Callable[[Options], None], disable: bool
    ) -> Tensor:
        positives: list[Tensor] = []

        def note_positive(found: Options) -> Any:
            positives[:] = [found["cond_denoised"]]
            return found["denoised"]

        options, steps = extra_args["model_options"], itertools.count()
        after = [*options.get("sampler_post_cfg_function", ()), note_positive]
        extra_args = extra_args | {"model_options": options | {"sampler_post_cfg_function": after}}

        def predict(x: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
            level = x.new_full([len(x)], sigma)
            denoised = model(x, level, **extra_args)
            callback({"x": x, "i": next(steps), "sigma": level[0], "sigma_hat": level[0], "denoised": denoised})
            console.update()
            return denoised, denoised - positives[0]

        with tqdm(total=len(sigmas) - 1, disable=disable) as console:
            return solve(predict, x)

    return comfy.samplers.KSAMPLER(sample_fitted)


def fitted_pair(solver: Solver) -> tuple[Any, Tensor]:
    return as_sampler(solver), torch.tensor([*solver.sigmas, 0])


def stock_pair(name: str, model: Any, steps: int) -> tuple[Any, Tensor]:
    """`name` is sampler/scheduler."""
    from comfy_extras.nodes_align_your_steps import AlignYourStepsScheduler

    sampler, scheduler = name.split("/")
    if scheduler == "ays":
        sigmas = AlignYourStepsScheduler.execute("SDXL", steps, 1.0)[0]
        # It starts at SDXL's usual level, whatever the model.
        sigmas[0] = model.get_model_object("model_sampling").sigma_max
    else:
        sigmas = comfy.samplers.KSampler(model, steps, "cpu", sampler, scheduler).sigmas
    return comfy.samplers.sampler_object(sampler), sigmas
