"""Trains a miniature, or resumes its training. Training never uses shared attention."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import Any

import comfy.sdxl_clip
import einops
import numpy as np
import safetensors.torch
import torch

from .latents import to_latent
from .model import MINIATURES, PLAIN, VOCABULARY, Miniature, TextEncoder, untrained_model
from .pictures import random_picture

BATCH = 24
RATE = 2e-3
WARM_UP = 40
SAVE_EVERY = 100
EMPTY_PROMPTS = 0.12
# Each miniature draws its batches from its own run of seeds.
SEEDS_APART = 1_000_000


def initialise(unet: torch.nn.Module, seed: int) -> None:
    torch.manual_seed(seed)
    for name, module in unet.named_modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            torch.nn.init.kaiming_uniform_(module.weight, a=5**0.5)
            # Each residual branch starts silent. The size embedding stays so, which lets any page size work.
            if name.endswith(("proj_out", "out_layers.3")) or name == "out.2" or name.startswith("label_emb"):
                torch.nn.init.zeros_(module.weight)
        elif isinstance(module, torch.nn.GroupNorm | torch.nn.LayerNorm):
            torch.nn.init.ones_(module.weight)
        else:
            continue
        if module.bias is not None:
            torch.nn.init.zeros_(module.bias)
        module.requires_grad_(not name.startswith("label_emb"))


class Batches:
    """Each step's pictures and encoded prompts, the same whether or not training was resumed."""

    def __init__(self, posed: bool) -> None:
        self.posed = posed
        self.table = TextEncoder(posed=posed).table
        self.tokenizer = comfy.sdxl_clip.SDXLClipGTokenizer().tokenizer

    def __call__(self, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
        rng = np.random.default_rng(seed)
        pictures, prompts = zip(*(random_picture(rng, self.posed) for _ in range(BATCH)), strict=True)
        tokens = torch.zeros(BATCH, 77, dtype=torch.long)
        for row, prompt in zip(tokens, prompts, strict=True):
            empty = rng.random() < EMPTY_PROMPTS
            ids = self.tokenizer("" if empty else prompt)["input_ids"]
            # Stray words teach it to pass over whatever else a user writes.
            ids += rng.integers(1, VOCABULARY - 2, rng.integers(16) * (rng.random() < 0.6)).tolist()
            row[: len(ids)] = torch.tensor(ids)
        return to_latent(torch.from_numpy(np.stack(pictures)).float()), self.table[tokens]


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum. PyTorch's works in bf16, which takes ten times as long on some CPUs."""

    def __init__(self, weights: list[torch.nn.Parameter]) -> None:
        super().__init__(weights, {"lr": RATE})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.05)
            update = weight.grad.lerp(momentum, 0.95).flatten(1)
            tall = len(update) > update.shape[1]
            wide = (update.T if tall else update) / update.norm().clamp_min(1e-7)
            for _ in range(5):
                gram = wide @ wide.T
                wide = 3.4445 * wide + (2.0315 * gram @ gram - 4.775 * gram) @ wide
            # Scaled to the size of Adam's steps, so that one rate serves both.
            scale = 0.2 * wide.shape[1] ** 0.5
            weight.sub_((wide.T if tall else wide).reshape_as(weight), alpha=group["lr"] * scale)


def matmul_attention(_: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, heads: int, **__: Any) -> torch.Tensor:
    """On a CPU this trains faster than the fused kernel."""
    q, k, v = (einops.rearrange(part, "b n (h d) -> b h n d", h=heads) for part in (q, k, v))
    weights = torch.softmax(q * q.shape[-1] ** -0.5 @ k.mT, -1)
    return einops.rearrange(weights @ v, "b h n d -> b n (h d)")


def loss_at(model: Any, seed: int, latents: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    # Skewed towards noise, where looks and layout are decided.
    timesteps = (999.99 * ((torch.arange(BATCH) + torch.rand(BATCH, generator=generator)) / BATCH) ** 0.6).long()
    sigma = model.model_sampling.sigmas[timesteps].view(-1, 1, 1, 1)
    noise = torch.randn(latents.shape, generator=generator)
    scale = (1 + sigma**2).rsqrt()
    # A CPU that has to emulate bf16 is many times slower in it.
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu.get_capabilities().get("avx512_bf16", False)):
        velocity = model.diffusion_model(
            (latents + sigma * noise) * scale,
            timesteps.float(),
            context,
            torch.zeros(BATCH, model.adm_channels),
            transformer_options={"optimized_attention_override": matmul_attention},
        )
    return torch.nn.functional.mse_loss(velocity.float(), (noise - sigma * latents) * scale)


def train(which: Miniature, steps: int, checkpoint: Path) -> None:
    model = untrained_model(which=which)
    unet = model.diffusion_model
    initialise(unet, which.seed)
    learning = [weight for weight in unet.parameters() if weight.requires_grad]
    optimisers = [
        Muon([weight for weight in learning if weight.ndim > 1]),
        torch.optim.Adam([weight for weight in learning if weight.ndim == 1]),
    ]
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        done = saved["done"]
        unet.load_state_dict(saved["unet"])
        for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)

    batches, losses, started = Batches(which.posed), [], time.monotonic()
    for step in range(done, steps):
        seed = which.seed * SEEDS_APART + step
        loss = loss_at(model, seed, *batches(seed))
        unet.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(learning, 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = RATE * min((step + 1) / WARM_UP, 1 - step / steps)
            optimiser.step()
        losses.append(loss.item())
        if (step + 1) % SAVE_EVERY == 0:
            states = [optimiser.state_dict() for optimiser in optimisers]
            partial = checkpoint.with_suffix(".partial")
            torch.save({"done": step + 1, "unet": unet.state_dict(), "optimisers": states}, partial)
            partial.replace(checkpoint)
            print(f"step {step + 1}: loss {np.mean(losses):.4f}, {time.monotonic() - started:.0f} s", flush=True)
            losses.clear()
    safetensors.torch.save_file({name: weight.half() for name, weight in unet.state_dict().items()}, which.weights)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py train", description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="where to save progress, and resume from")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--miniature", choices=MINIATURES, default=PLAIN.name)
    arguments = parser.parse_args()
    train(MINIATURES[arguments.miniature], arguments.steps, arguments.checkpoint)
