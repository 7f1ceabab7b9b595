"""A saved book's cast, with its looks as references."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from ...core.errors import SamecastError
from ...core.saved.folder import Folder
from ...core.saved.record import Member, newcomers
from ...core.saved.versions import Version
from ...core.story.cast import Cast
from .storing import encoded


def look_of(folder: Folder, member: Member) -> Version | None:
    """A portrait may have been edited since the book was drawn."""
    look = folder.versions.by_id.get(member.look)
    return folder.versions.newest(folder.versions.drawing_of(look)) if look and look.label == "portrait" else look


def load_cast(folder: Folder, vae: Any, cast: Cast) -> Cast:
    if not folder.record.cast:
        raise SamecastError(f"Load Cast: {folder.path.name} has no cast yet, so run that book's own workflow once.")
    for member in newcomers(folder.record.cast, [known.name for known in cast]):
        *others, joined = member.join(cast)
        if look := look_of(folder, member):
            names = next((made.names for made in folder.versions.lineage(look) if made.names), ())
            # On a page with others, only its own mask says which figure it is.
            labels = folder.labels(look, names) if len(names) > 1 and member.name in names else None
            mask = None if labels is None else torch.from_numpy(labels == names.index(member.name))[None].float()
            latent = encoded(vae, folder.picture(look, f"{member.name}'s look"))
            joined = replace(joined, reference=latent, reference_mask=mask, origin=look.id)
        cast = (*others, joined)
    return cast
