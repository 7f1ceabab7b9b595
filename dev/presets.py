"""The chains of patches that the workflows ship and the benchmarks measure."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..miniature.studio import SHARING, Patches


@dataclass(frozen=True)
class Preset:
    patches: Patches = field(default_factory=dict)
    cutoff_percent: float = 1.0


PAPER_SHARING: Patches = {"SharedAttention": {"all_to_all": True}, "SubjectMask": {"dropout": 0.5}}
# The paper gives no ratio. This is its source's.
PAPER_PRUNING: Patches = {"TokenPruning": {"ratio": 0.5}}

PLAIN = Preset()
DEFAULTS = Preset(SHARING, 0.5)
PAPER = Preset({**PAPER_SHARING, **PAPER_PRUNING}, 0.5)
BOTH_PAPERS = Preset({**SHARING, "TokenPruning": {}, "FreqTS": {}}, 0.5)
BALANCED = Preset({**SHARING, "StepForecast": {"skip": 0.52}})
FAST = Preset({**SHARING, "StepForecast": {"skip": 0.68}})

COMPARISON = {
    "Unshared": Preset(cutoff_percent=DEFAULTS.cutoff_percent),
    "The paper's recipe": PAPER,
    "Samecast": DEFAULTS,
    "Samecast at strength 0.6": Preset({**SHARING, "SharedAttention": {"strength": 0.6}}, DEFAULTS.cutoff_percent),
}

ABLATION = {
    "plain": PLAIN,
    "paper: sharing": Preset(PAPER_SHARING),
    "paper: sharing, pruning": Preset(PAPER.patches),
    "paper: sharing, guidance": Preset(PAPER_SHARING, 0.5),
    "paper: all three": PAPER,
}
