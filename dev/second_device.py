"""A stand-in second device, "gpu". It computes on the CPU, keeps CUDA's rules or Apple's, and counts what crosses.

Its tensors are plain `torch.Tensor`s on PyTorch's spare backend, whose storage points at CPU memory. So `.numpy()`,
Parameters, views and inference mode behave as on any device. Each kernel checks its arguments, relabels them as CPU
tensors, and runs the CPU's kernel. It has no streams and no real memory limit, and it uses private PyTorch calls.

    second_device.use_in_host()  # before any model is made; it lasts for the process
    with second_device.counting() as transfers: ...

A server loads a copy of this file as a node pack, so it imports nothing of ours.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import comfy.model_management
import torch
from torch import Tensor
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "gpu"
Direction = Literal["read", "download", "upload"]
# Takes an operation, its positional arguments and its named ones, all with CPU tensors.
Runner = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

_aten = torch.ops.aten
_bindings: Any = torch._C
_CPU = torch.device("cpu")
_CPU_KERNEL = _bindings.DispatchKeySet(_bindings.DispatchKey.CPU)
_TORCH_FOLDER = str(Path(torch.__file__).parent)

# These only change a tensor's shape or storage, so the CPU's kernel serves as it is.
_METADATA = {"view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "set_", "is_set_to"}
# Run whole, because PyTorch would take these apart differently for a backend that it does not know.
_WHOLE = {"convolution", "scaled_dot_product_attention", "native_group_norm", "native_layer_norm"}
_PRODUCTS = {"convolution", "scaled_dot_product_attention", "mm", "addmm", "bmm", "baddbmm"}
_INDEXING = {"index", "index_put_", "_index_put_impl_"}
# As pointwise operations do, these take a 0-dim CPU tensor.
_TAKE_SCALARS = {"fill_", "masked_fill_", "index_fill_", "where", "floor_divide", "rsub", *_INDEXING}
# The host waits for these, because their result's shape or a check of it depends on the values.
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "unique_dim", "unique_consecutive"}
_WAITING |= {"bincount", "repeat_interleave", "_linalg_check_errors"}


class Transfer(NamedTuple):
    direction: Direction
    # Whether CUDA would wait for all queued work. It does for any copy without `non_blocking`, in either direction.
    blocks: bool
    # In bytes.
    size: int
    # The innermost frame outside PyTorch, as "file:line".
    where: str


def compute(operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Runs an operation. Products of fp16 are summed in fp32, as on a card, which is also far quicker on a CPU."""
    if operation._opname in _PRODUCTS and "out" not in kwargs:
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        if {tensor.dtype for tensor in tensors} - {torch.bool} == {torch.float16}:
            return operation(*map(_widened, args), **{key: _widened(value) for key, value in kwargs.items()}).half()
    return operation(*args, **kwargs)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.float16 else value


@dataclass
class State:
    # Also refuse what Apple's MPS refuses.
    mps: bool = False
    # In bytes. The total is what the host is told, and is not enforced.
    total: int = 24 * 2**30
    used: int = 0
    peak: int = 0
    runner: Runner = compute


STATE = State()
_logs: list[list[Transfer]] = []
_device_generators: set[int] = set()


@contextmanager
def counting() -> Iterator[list[Transfer]]:
    """Gives a list that grows by each transfer between the device and the CPU."""
    _logs.append([])
    try:
        yield _logs[-1]
    finally:
        _logs.pop()


@contextmanager
def running_with(runner: Runner) -> Iterator[None]:
    """Sends each of the device's operations to `runner`, in place of `compute`."""
    before, STATE.runner = STATE.runner, runner
    try:
        yield
    finally:
        STATE.runner = before


def _note(direction: Direction, blocks: bool, size: int = 0) -> None:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((__file__, _TORCH_FOLDER)):
        frame = frame.f_back
    for log in _logs:
        log.append(Transfer(direction, blocks, size, f"{frame.f_code.co_filename}:{frame.f_lineno}"))


def _on_cpu(tensor: Tensor) -> Tensor:
    """Returns a CPU tensor over the same memory."""
    storage: Any = tensor.untyped_storage()
    empty = torch.empty(0, dtype=tensor.dtype)
    return empty.set_(storage.memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _on_device(tensor: Tensor, into: Tensor | None = None) -> Tensor:
    """Returns a device tensor over the same memory, which its storage keeps alive."""
    if STATE.mps and tensor.dtype in (torch.float64, torch.complex128):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.")
    memory = tensor.untyped_storage()
    storage = _bindings._construct_storage_from_data_pointer(memory.data_ptr(), torch.device(NAME, 0), memory.nbytes())
    storage.memory = memory
    _allocate(memory.nbytes())
    weakref.finalize(storage, _allocate, -memory.nbytes())
    result: Tensor = _bindings._acc.create_empty_tensor((0,), tensor.dtype) if into is None else into
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    _aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, result, storage, *layout)
    return result


def _allocate(size: int) -> None:
    STATE.used += size
    STATE.peak = max(STATE.peak, STATE.used)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    return type(value)([_mapped(change, item) for item in value]) if isinstance(value, list | tuple) else change(value)


def _check_indices(tensor: Tensor, indices: list[Tensor | None]) -> None:
    for index in (index for index in indices if index is not None):
        if tensor.is_cpu and not index.is_cpu:
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        if index.is_cpu:
            _note("upload", True, index.nbytes)
        elif index.dtype == torch.bool:
            _note("read", True)


def _check_pooling(tensor: Tensor, size: Sequence[int]) -> None:
    if any(max(sides) % min(sides) for sides in zip(tensor.shape[-2:], size, strict=True)):
        raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")


def _kernel(operation: Any, /, *args: Any, **kwargs: Any) -> Any:
    pointwise = torch.Tag.pointwise in operation.tags
    # A number that PyTorch had wrapped as a tensor arrives here as a number again.
    if pointwise and operation._overloadname == "Tensor" and isinstance(args[-1], int | float):
        operation = getattr(operation.overloadpacket, "Scalar", operation)
    name = operation._opname
    takes_scalars = pointwise or name in _TAKE_SCALARS
    written = kwargs.get("out", args[0] if name.endswith("_") else None)
    # By the id of a CPU twin: the device's tensor, and the twin, which must stay alive for its id to hold.
    twins: dict[int, tuple[Tensor, Tensor]] = {}

    def unwrapped(value: Any, may_be_cpu: bool = False) -> Any:
        if isinstance(value, Tensor) and not value.is_cpu:
            twin = _on_cpu(value)
            twins[id(twin)] = value, twin
            return twin
        if isinstance(value, Tensor) and not may_be_cpu and (value.dim() or not takes_scalars or value is written):
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {NAME}:0 and cpu! ({name})")
        if isinstance(value, _bindings.Generator) and value._cdata not in _device_generators:
            raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
        return _CPU if isinstance(value, torch.device) else value

    def wrapped(value: Any) -> Any:
        if id(value) not in twins:
            return _on_device(value) if isinstance(value, Tensor) else value
        # It was written in place, and perhaps resized.
        original = twins[id(value)][0]
        return original if original.shape == value.shape else _on_device(value, original)

    if name in _INDEXING:
        _check_indices(*args[:2])
    elif name in _WAITING:
        _note("read", True)
    elif name == "_adaptive_avg_pool2d" and STATE.mps:
        _check_pooling(*args)
    cpu_args = [
        _mapped(partial(unwrapped, may_be_cpu=position == 1 and name in _INDEXING), value)
        for position, value in enumerate(args)
    ]
    cpu_kwargs = {key: _mapped(unwrapped, value) for key, value in kwargs.items()}
    return _mapped(wrapped, STATE.runner(operation, cpu_args, cpu_kwargs))


def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    if source.is_cpu != target.is_cpu and target.numel():
        _note("upload" if source.is_cpu else "download", not non_blocking, target.nbytes)
    STATE.runner(_aten.copy_.default, [tensor if tensor.is_cpu else _on_cpu(tensor) for tensor in (target, source)], {})
    return target


class _AnyGenerator(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _bindings.Generator)


class _Generator(metaclass=_AnyGenerator):
    """Makes a CPU generator and marks it as the device's, because a Python backend cannot make generators."""

    def __new__(cls, device: Any = "cpu") -> Any:
        generator = _bindings.Generator()
        mark = _device_generators.add if torch.device(device).type == NAME else _device_generators.discard
        mark(generator._cdata)
        return generator


@cache
def _install() -> torch.library.Library:
    """Registers the kernels, which last for as long as the cache keeps their library."""
    _setup_privateuseone_for_python_backend(NAME)
    library = torch.library.Library("aten", "IMPL")
    for full_name in _bindings._dispatch_get_all_op_names():
        space, _, overloaded = full_name.partition("::")
        name, _, overload = overloaded.partition(".")
        has_kernel = partial(_bindings._dispatch_has_kernel_for_dispatch_key, full_name)
        is_primitive = has_kernel("CPU") and not has_kernel("CompositeImplicitAutograd")
        if space == "aten" and (is_primitive or overloaded in _WHOLE):
            operation = getattr(getattr(_aten, name), overload or "default")
            kernel = partial(operation.redispatch, _CPU_KERNEL) if name in _METADATA else partial(_kernel, operation)
            library.impl(operation, kernel, "PrivateUse1")
    library.impl("_copy_from", _copy, "PrivateUse1")
    vars(torch)["Generator"] = _Generator
    return library


@cache
def use_in_host() -> torch.device:
    """Makes the host treat this device as a card that runs fp16. Models load on it, and are offloaded to the CPU."""
    _install()
    host, device = comfy.model_management, torch.device(NAME, 0)

    def of_device(stock: Callable[..., Any], size: Callable[[], int]) -> Callable[..., Any]:
        def memory(dev: Any = None, torch_free_too: bool = False, torch_total_too: bool = False) -> Any:
            both = torch_free_too or torch_total_too
            return stock(dev, both) if dev == _CPU else (size(), 0) if both else size()

        return memory

    host.args.cpu, host.cpu_state, host.vram_state = False, host.CPUState.GPU, host.VRAMState.NORMAL_VRAM
    host.get_torch_device = host.text_encoder_device = lambda: device
    host.get_total_memory = of_device(host.get_total_memory, lambda: STATE.total)
    host.get_free_memory = of_device(host.get_free_memory, lambda: STATE.total - STATE.used)
    host.is_device_mps = lambda dev: STATE.mps and dev == device
    # So that it estimates memory as for an NVIDIA card.
    host.pytorch_attention_flash_attention = lambda: True
    # The rest would ask CUDA itself.
    host.should_use_fp16 = lambda device=None, *_, **__: device != _CPU
    host.is_nvidia = host.should_use_bf16 = lambda *_, **__: False
    return device
