"""Seeds that depend only on what they are for, never on a batch or on the order of calls."""

from __future__ import annotations

import hashlib
import json

import torch


def derive_seed(*parts: int | str) -> int:
    """A 32-bit seed, which is all that torch's CPU generator reads. Changing this redraws every saved workflow."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:4], "big")


def generator(*parts: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*parts))
