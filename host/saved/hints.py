"""What a graph gives each page alone, beside its prompt."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ...core.saved.keys import digest
from ...core.saved.lines import line_keys
from ...core.sharing.plan import masks_by_slot
from ..compat.controlnet import chain_of, hints_of
from ..features.masks import SubjectMasks
from ..prompts import BOOK
from ..sampling.patch import features_of
from .tools import Part, Tools


def hints_by_line(parts: Sequence[Part], tools: Tools) -> dict[str, str]:
    """For each line that has any, a signature of what was given for it alone: hints, masks, and other stories."""
    story, guides = parts[0].book.story, tools.graph.guides("positive", "negative")
    masking, lines, found = features_of(tools.model).get(SubjectMasks), line_keys(story), dict[str, str]()
    hashes = WeakIdKeyDictionary()

    def content(batch: Tensor, row: int) -> str:
        """In 8 bits, since a preprocessor's last bits may differ from run to run."""
        if row not in (known := hashes.setdefault(batch, {})):
            pixels = batch[row].clamp(0, 1).mul(255).round().byte().cpu().contiguous()
            known[row] = hashlib.sha256(pixels.numpy().data).hexdigest()
        return str(known[row])

    for book, positive, negative in parts:
        conds = [values for _, values in (*positive, *negative)]
        controls = dict.fromkeys(control for values in conds for control in chain_of(values))
        batches = [batch for control in controls for batch in hints_of(control)]
        # The signature of the nodes covers what these hold, so only a page's row among them is left to tell.
        placed = [value for values in conds for name, value in values.items() if name in ("mask", "concat_mask")]
        placed += [latent for values in conds for latent in values.get("reference_latents", ())]
        placed += [getattr(control, "mask_cond_hint_original", None) for control in controls]
        others = [other.story for values in conds if (other := values.get(BOOK)) and other.story is not story]
        masks = masks_by_slot(masking.masks, book, 0) if masking and masking.masks is not None else {}
        for index, slot in enumerate(story.slots):
            rows = [(batch, book.row_among(len(batch), slot)) for batch in batches]
            said: list[Any] = [(guides, content(batch, row)) for batch, row in rows if row is not None]
            said += [book.row_among(len(batch), slot) for batch in placed if batch is not None and len(batch) > 1]
            said += [other.pages[(slot or 0) % other.count].prompt for other in others]
            said += [content(masks[slot], row) for row in range(len(masks.get(slot, ())))]
            if said and (index in book.shown or lines[index] not in found):
                found[lines[index]] = digest(said)
    return found
