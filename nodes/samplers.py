"""The nodes that sample."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from comfy_api.latest import io
from comfy_execution.graph_utils import ExecutionBlocker

from ..core.errors import check_range
from ..core.output.pictures import to_tensor
from ..core.output.pins import pins_of, takes_of
from ..core.output.report import write_report
from ..core.output.result import Result, portraits_of
from ..core.speed.freqts.plot import plot_search
from ..host.features.guidance import AdaptiveCFG, Guidance
from ..host.prompts import without
from ..host.sampling.ksampler import sample
from ..host.sampling.patch import features_of, patched
from ..host.search import search_schedule
from .inputs import CATEGORY, SPEED_CATEGORY, cutoff_input, ksampler_inputs, share_input
from .parts import stories

_TRIALS = (1, 200)


def _reporting(**fields: Any) -> io.Schema:
    """A schema whose report the host sends again after a cached run. The oldest hosts would refuse the argument."""
    schema = io.Schema(**fields)
    schema.has_intermediate_output = True
    return schema


class AdaptiveCFGSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _reporting(
            node_id="SamecastAdaptiveCFGSampler",
            display_name="Adaptive CFG Sampler",
            category=CATEGORY,
            description="KSampler with previews of every page, masks, portraits, a report, and a guidance cut.",
            inputs=[*ksampler_inputs(), cutoff_input(1.0)],
            outputs=[
                io.Latent.Output(is_output_list=True, tooltip="The sampled pages."),
                io.Mask.Output(
                    display_name="masks", is_output_list=True, tooltip="One a page: where its characters were found."
                ),
                io.String.Output(
                    display_name="report", is_output_list=True, tooltip="What happened on which page, and each seed."
                ),
                io.Latent.Output(
                    display_name="looks",
                    is_output_list=True,
                    tooltip="The portraits that set the looks, in the cast's order, with outfits last.",
                ),
            ],
            is_input_list=True,
        )

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        """A story of mixed sizes is sampled part by part, and gets one report."""
        latents, masks, looks = list[Any](), list[Any](), list[Any]()
        shown: dict[str, list[Any]] = {f"samecast_{name}": [] for name in ("report", "pins", "takes", "fit")}
        for parts in stories(lists):
            results = [_sampled(**inputs) for inputs in parts]
            for inputs, result in zip(parts, results, strict=True):
                latents.append(without(inputs["latent_image"], "downscale_ratio_spacial") | {"samples": result.latents})
                masks.append(result.masks(inputs["model"].get_model_object("latent_format").spacial_downscale_ratio))
                shown["samecast_takes"] += map(asdict, takes_of(result))
                shown["samecast_fit"].append(result.fit)
            shown["samecast_report"].append(write_report(*results))
            shown["samecast_pins"] += map(asdict, pins_of(results[0]))
            # With no portrait to show, the nodes after `looks` are skipped.
            portraits = portraits_of(results)
            looks.append(ExecutionBlocker(None) if portraits is None else {"samples": portraits})
        return io.NodeOutput(latents, masks, shown["samecast_report"], looks, ui=shown)


def _sampled(model: Any, cutoff_percent: float, **inputs: Any) -> Result:
    check_range("Adaptive CFG Sampler", "cutoff_percent", cutoff_percent, 0, 1)
    guidance = features_of(model).get(AdaptiveCFG) or Guidance()
    # At 1 it leaves the cut to any Adaptive CFG node before it.
    guidance = replace(guidance, cutoff_percent=cutoff_percent) if cutoff_percent < 1 else guidance
    return sample(patched(model, "Adaptive CFG Sampler", {AdaptiveCFG: guidance}), **inputs)


class FreqTSSearch(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _reporting(
            node_id="SamecastFreqTSSearch",
            display_name="FreqTS Search",
            category=SPEED_CATEGORY,
            description="Finds the FreqTS schedule that stays closest to the unaccelerated pictures within a budget.",
            inputs=[
                *ksampler_inputs(),
                share_input(
                    "budget",
                    0.0,
                    "The share of the unaccelerated compute that FreqTS may spend. 0 is what it usually spends.",
                ),
                io.Int.Input(
                    "trials",
                    default=12,
                    min=_TRIALS[0],
                    max=_TRIALS[1],
                    tooltip="How many schedules to try. Each samples all the pictures once.",
                ),
            ],
            outputs=[
                io.String.Output(display_name="schedule", tooltip="Link or paste it into FreqTS Selector."),
                io.Image.Output(display_name="plot", tooltip="The trials, and the best schedule."),
            ],
        )

    @classmethod
    def execute(cls, model: Any, budget: float, trials: int, **inputs: Any) -> io.NodeOutput:
        check_range("FreqTS Search", "budget", budget, 0, 1)
        check_range("FreqTS Search", "trials", trials, *_TRIALS)
        done = search_schedule(model, budget, trials, **inputs)
        schedule = str(min(done, key=lambda trial: trial.error).schedule)
        plot = to_tensor(plot_search(done, inputs["steps"]))
        return io.NodeOutput(schedule, plot, ui={"samecast_report": [schedule]})
