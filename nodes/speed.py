"""The patches that save compute. Each also works alone, on any prompt."""

from __future__ import annotations

from typing import Any

from comfy_api.latest import io

from ..core.speed.fitted.fit import FEWEST, MOST, parse_fit
from ..core.speed.forecast import MOST_SKIPPED, Forecasting
from ..core.speed.freqts.schedule import parse_schedule
from ..core.speed.freqts.selection import SCORES, Selection
from ..host.features.forecast import StepForecast
from ..host.features.freqts import FreqTS
from ..host.features.guidance import AdaptiveCFG, Guidance
from ..host.features.pruning import MOST_PRUNED, Pruning, TokenPruning
from ..host.fitting.steering import FittedSteps, Fitting
from ..host.sampling.patch import patched
from .inputs import SPEED_CATEGORY, cutoff_input, model_input, model_output, share_input


class FittedStepsNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastFittedSteps",
            display_name="Fitted Steps",
            category=SPEED_CATEGORY,
            description="Takes the place of the sampler's steps, sampler and scheduler, with a few steps that are "
            "fitted to your checkpoint. The first run also makes the fit, which takes as long as about 12 plain pages.",
            inputs=[
                model_input(),
                io.Clip.Input("clip", tooltip="The checkpoint's text encoder, for the fit's trial pages."),
                io.Int.Input(
                    "evaluations",
                    default=Fitting.evaluations,
                    min=FEWEST,
                    max=MOST,
                    tooltip="How many steps a page takes. The sampler's own steps, sampler and scheduler are then "
                    "used only where a fit does not apply, as with denoise below 1.",
                ),
                io.String.Input(
                    "fit",
                    default="",
                    optional=True,
                    tooltip="A fit that travels with the workflow. Leave it empty to have one made and kept for you.",
                ),
            ],
            outputs=[model_output()],
        )

    @classmethod
    def execute(cls, model: Any, clip: Any, evaluations: int, fit: str = "") -> io.NodeOutput:
        return io.NodeOutput(patched(model, "Fitted Steps", {FittedSteps: Fitting(clip, evaluations, parse_fit(fit))}))


class TokenPruningNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastTokenPruning",
            display_name="Token Pruning",
            category=SPEED_CATEGORY,
            description="Leaves look-alike tokens out of self-attention.",
            inputs=[
                model_input(),
                share_input("ratio", Pruning.ratio, "The share of tokens left out. 0 turns it off.", MOST_PRUNED),
            ],
            outputs=[model_output()],
        )

    @classmethod
    def execute(cls, model: Any, ratio: float) -> io.NodeOutput:
        return io.NodeOutput(patched(model, "Token Pruning", {TokenPruning: Pruning(ratio)}))


class FreqTSNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastFreqTS",
            display_name="FreqTS Selector",
            category=SPEED_CATEGORY,
            description="Runs the transformers on the most detailed tokens, and reuses earlier results for the rest.",
            inputs=[
                model_input(),
                share_input("high_share", Selection.high_share, "The share of tokens that always run. 1 turns it off."),
                share_input("low_keep", Selection.low_keep, "The share of the other tokens that run too, in turns."),
                io.Combo.Input(
                    "score",
                    list(SCORES),
                    default=Selection.score,
                    tooltip="spatial ranks tokens by picture detail. amplitude is the paper's ranking.",
                ),
                io.String.Input(
                    "schedule", default="", optional=True, tooltip="From FreqTS Search. It takes low_keep's place."
                ),
                io.Int.Input(
                    "cache_megabytes",
                    default=Selection.cache_megabytes,
                    min=1,
                    max=2**20,
                    optional=True,
                    advanced=True,
                    tooltip="Device memory for the caches. Past it, pages are drawn in groups, with the same result.",
                ),
            ],
            outputs=[model_output()],
        )

    @classmethod
    def execute(cls, model: Any, schedule: str = "", **others: Any) -> io.NodeOutput:
        selection = Selection(schedule=parse_schedule(schedule), **others)
        return io.NodeOutput(patched(model, "FreqTS Selector", {FreqTS: selection}))


class StepForecastNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastStepForecast",
            display_name="Step Forecast",
            category=SPEED_CATEGORY,
            description="Skips the model on some steps and extrapolates each page's prediction.",
            inputs=[
                model_input(),
                share_input("skip", Forecasting.skip, "The share of steps to skip. 0 turns it off.", MOST_SKIPPED),
            ],
            outputs=[model_output()],
        )

    @classmethod
    def execute(cls, model: Any, skip: float) -> io.NodeOutput:
        return io.NodeOutput(patched(model, "Step Forecast", {StepForecast: Forecasting(skip)}))


class AdaptiveCFGNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastAdaptiveCFG",
            display_name="Adaptive CFG",
            category=SPEED_CATEGORY,
            description="Stops running the negative prompt once guidance has done its work.",
            inputs=[
                model_input(),
                cutoff_input(0.5),
                io.Float.Input(
                    "similarity",
                    default=1.0,
                    min=0.0,
                    max=1.0,
                    step=0.0005,
                    round=0.0001,
                    optional=True,
                    tooltip="A page's guidance also stops once its two predictions have this cosine. Try 0.99. 1 "
                    "turns this off.",
                ),
            ],
            outputs=[model_output()],
        )

    @classmethod
    def execute(cls, model: Any, cutoff_percent: float, similarity: float = 1.0) -> io.NodeOutput:
        return io.NodeOutput(patched(model, "Adaptive CFG", {AdaptiveCFG: Guidance(cutoff_percent, similarity)}))
