"""Converting between the host's image tensors and Pillow's images."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def to_picture(image: Tensor) -> Image.Image:
    """Converts (height, width, channels). Unlike the host's Save Image it rounds, so loaded pixels stay exact."""
    return Image.fromarray(image.float().cpu().clamp(0, 1).mul_(255).round_().byte().squeeze(2).numpy())


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image))[None] / 255
