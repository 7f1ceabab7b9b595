import io

import numpy as np
import pytest
import torch
from PIL import Image

from samecast.dev.server import running_server
from samecast.miniature.vae import load_vae


@pytest.fixture(scope="session")
def client(user_folder):
    with running_server(flags=["--user-directory", str(user_folder)]) as server:
        yield server


@pytest.fixture(scope="session")
def latents_of():
    """Turns saved PNG files back into the miniature's latents, which the measures read."""
    vae = load_vae()

    def encode(files):
        pixels = np.stack([np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in files])
        return vae.encode(torch.from_numpy(pixels) / 255)

    return encode
