"""What the tests call in the process that has the second device."""

import contextlib
import io
from unittest import mock

import comfy.utils
import folder_paths
import psutil
import torch

from samecast.benchmarks import gpu, transfers
from samecast.dev import scenarios, second_device
from samecast.miniature.studio import encode


def prepare(user_folder):
    second_device.use_in_host()
    folder_paths.set_user_directory(user_folder)
    comfy.utils.set_progress_bar_enabled(False)


@contextlib.contextmanager
def under(rules):
    second_device.STATE.mps = rules == "apple"
    try:
        yield
    finally:
        second_device.STATE.mps = False


def check(name, rules):
    with under(rules):
        scenarios.check(name)


SLIPS = {
    "mixed devices": lambda tensor: tensor + torch.ones(3),
    "numpy": lambda tensor: tensor.numpy(),
    "a CPU generator": lambda tensor: tensor.normal_(generator=torch.Generator()),
    "mixed precisions": lambda tensor: tensor.half() @ tensor.mT,
    "float64": lambda tensor: tensor.double(),
    "uneven pooling": lambda tensor: torch.nn.functional.adaptive_avg_pool2d(tensor, 2),
}


def refused_slips(rules):
    refused = set(SLIPS)
    for name, slip in SLIPS.items():
        with under(rules), contextlib.suppress(RuntimeError, TypeError):
            slip(torch.ones(1, 3, 3, device=second_device.use_in_host()))
            refused.remove(name)
    return refused


def steps_with_a_lora(steps):
    """Also gives the size of the weights that the LoRA changes."""
    rig = scenarios.Rig(second_device.use_in_host(), torch.float16)
    model = rig.model()
    positive, latent = rig.story(["Pip in the snow", "Bo in the desert"], scenarios.cast_with_a_lora(model))
    weights = model.model.diffusion_model.named_parameters()
    hooked = sum(weight.nbytes for name, weight in weights if name.split(".")[-2] in ("to_q", "to_k", "to_v"))
    # The machine has as little RAM free, for this model, as 15 GB is for SDXL.
    memory = psutil.virtual_memory()._replace(available=3 * model.model_size())
    with mock.patch.object(psutil, "virtual_memory", return_value=memory):
        return transfers.traffic_by_step(model, positive, encode("", rig.clip), latent, steps), hooked


def _troubled(operation, args, kwargs):
    """A card that cannot do the ControlNet scenario's hints, and has no room for five pages of 128 pixels."""
    if operation._opname == "convolution" and args[0].shape[1] == 3:
        raise RuntimeError("no kernel\nfor this")
    if operation._opname == "convolution" and args[0].shape == (10, 4, 16, 16):
        raise torch.OutOfMemoryError("CUDA out of memory.")
    return second_device.compute(operation, args, kwargs)


def gpu_command_on_a_troubled_card(*arguments):
    """Gives its exit code and what it printed."""
    user_folder = folder_paths.get_user_directory()
    with contextlib.redirect_stdout(io.StringIO()) as printed, second_device.running_with(_troubled):
        try:
            gpu.main(arguments)
        except SystemExit as end:
            return end.code, printed.getvalue()
        finally:
            folder_paths.set_user_directory(user_folder)


def gpu_report_in(seconds):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return gpu.report(list(scenarios.SCENARIOS), gpu.ON_THE_STAND_IN, seconds), printed.getvalue()
