"""Ways of sampling, and drawing the benchmark's pages with one."""

from __future__ import annotations

import importlib.util
import itertools
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import comfy.sample
import comfy.samplers
import numpy as np
import torch

from ...dev.presets import PLAIN, Preset
from ...host.fitting.pilots import PROMPTS
from ...host.sampling.patch import collecting
from ...miniature.model import MINIATURES
from ...miniature.pictures import GROUNDS, KINDS, OUTFITS, POSES, Plane
from ...miniature.studio import SHARING, as_ordinary, cast_of, encode, miniature, patch, write
from ..trials import Scene, Trial

# Each deterministic stock sampler, and its evaluations a step. dpm_adaptive takes as many as it likes, and the CFG++
# samplers converge to another picture.
SAMPLERS = {
    **dict.fromkeys(("euler", "ddim", "lms", "dpm_fast", "dpmpp_2m", "ipndm", "ipndm_v", "deis"), 1),
    **dict.fromkeys(("res_multistep", "gradient_estimation", "uni_pc", "uni_pc_bh2"), 1),
    **dict.fromkeys(("heun", "exp_heun_2_x0", "dpm_2"), 2),
    "heunpp2": 3,
}
SCHEDULERS = ("normal", "karras", "beta", "sgm_uniform", "Align Your Steps", "GITS")


@dataclass(frozen=True)
class Method:
    sampler: str = "dpmpp_2m"
    scheduler: str = "karras"
    steps: int = 25
    preset: Preset = PLAIN
    # EasyCache's threshold, and a Spectrum node pack's folder and window.
    easy_cache: float = 0
    spectrum: tuple[Path, float] | None = None

    @property
    def shares(self) -> bool:
        return SHARING.keys() <= self.preset.patches.keys()

    @classmethod
    def within(cls, sampler: str, scheduler: str, evaluations: int) -> Method:
        """The method with the most steps that fit in `evaluations`. A higher-order sampler's last steps take fewer."""
        each = SAMPLERS[sampler]
        return cls(sampler, scheduler, (evaluations + each * (each - 1) // 2) // each)

    @classmethod
    def fitted(cls, evaluations: int) -> Method:
        return cls(preset=Preset({"FittedSteps": {"evaluations": evaluations}}))


class Field(NamedTuple):
    """What is compared on one kind of model."""

    cfgs: tuple[float, ...]
    evaluations: tuple[int, ...]
    schedulers: tuple[str, ...]
    converged: Method


DIFFUSION = Field((3.0, 7.0), (10, 12, 16), SCHEDULERS, Method("deis", "karras", 100))
FLOW = Field(
    (1.0, 3.0),
    (8, 12),
    ("simple", "normal", "beta", "karras", "linear_quadratic", "kl_optimal"),
    Method("deis", "beta", 150),
)


class Job(NamedTuple):
    """Some unrelated pages or, with Subject Mask in the method, some five-page stories."""

    method: Method
    cfg: float
    miniature: str
    seeds: range


class Drawn(NamedTuple):
    latents: Plane
    # Whole runs of the model, with both prompts where there are two, for each page.
    evaluations: float
    notes: str


def prompt_of(seed: int) -> str:
    """A random prompt that is not one of those that Fitted Steps is fitted on."""
    scenes = itertools.product(KINDS, itertools.starmap(Scene, itertools.product(GROUNDS, POSES, OUTFITS)))
    prompts = [" ".join(scene.line(f"a {kind}").split()) for kind, scene in scenes]
    return str(np.random.default_rng(seed).choice([prompt for prompt in prompts if prompt not in PROMPTS]))


def draw(job: Job) -> Drawn:
    method, (model, clip) = job.method, miniature(MINIATURES[job.miniature])
    sigmas, rows = _sigmas(model, method), []
    model = patch(
        {**method.preset.patches, "AdaptiveCFG": {"cutoff_percent": method.preset.cutoff_percent}}, model, clip
    )
    model = _with_rivals(model, method)
    if method.shares:
        trials = [Trial(job.miniature, seed) for seed in job.seeds]
        books = [
            write(cast_of(Pip=trial.kinds[0]), [scene.line("Pip") for scene in trial.scenes], clip) for trial in trials
        ]
        noises = [
            comfy.sample.prepare_noise(latent["samples"], seed)
            for (_, latent), seed in zip(books, job.seeds, strict=True)
        ]
    else:
        positive, latent = write((), [f"{prompt_of(seed)} [nobody]" for seed in job.seeds], clip)
        books = [(as_ordinary(positive), latent)]
        noises = [torch.cat([comfy.sample.prepare_noise(latent["samples"][:1], seed) for seed in job.seeds])]

    drawn, sampler = [], comfy.samplers.sampler_object(method.sampler)
    counting = model.model.diffusion_model.register_forward_hook(lambda *hook_args: rows.append(len(hook_args[2])))
    with torch.inference_mode(), counting, collecting(model) as (collector, results):
        for (positive, latent), noise, seed in zip(books, noises, job.seeds, strict=False):
            inputs = (noise, job.cfg, sampler, sigmas, positive, encode("", clip), latent["samples"])
            drawn.append(comfy.sample.sample_custom(collector, *inputs, disable_pbar=True, seed=seed).cpu())
        latents = torch.cat(drawn).numpy()
        return Drawn(latents, sum(rows) / (1 + (job.cfg != 1)) / len(latents), " ".join(results[0].notes))


def _sigmas(model: Any, method: Method) -> Any:
    from comfy_extras.nodes_align_your_steps import AlignYourStepsScheduler
    from comfy_extras.nodes_gits import GITSScheduler

    if method.scheduler == "Align Your Steps":
        return AlignYourStepsScheduler.execute("SDXL", method.steps, 1.0)[0]
    if method.scheduler == "GITS":
        return GITSScheduler.execute(1.2, method.steps, 1.0)[0]
    return comfy.samplers.KSampler(model, method.steps, "cpu", method.sampler, method.scheduler).sigmas


def _with_rivals(model: Any, method: Method) -> Any:
    from comfy_extras.nodes_easycache import EasyCacheNode

    if method.easy_cache:
        return EasyCacheNode.execute(model, method.easy_cache, 0.15, 0.95, False)[0]
    if method.spectrum:
        node = _node_of(method.spectrum[0])
        inputs = {name: spec[1]["default"] for name, spec in node.INPUT_TYPES()["required"].items() if name != "model"}
        return node().apply(model, **inputs | {"window_size": method.spectrum[1]})[0]
    return model


@cache
def _node_of(pack: Path) -> Any:
    spec = importlib.util.spec_from_file_location("spectrum", pack / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.NODE_CLASS_MAPPINGS["SpectrumApplySDXL"]
