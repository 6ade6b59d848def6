"""All that is faked of `torch.cuda`.

Every tensor is on the CPU, and a mark on its storage says whether the program has put it on the
GPU. The program is told "cuda:0" of such a tensor. Torch and Warpsmith choose their code by the
device, so they are told "cpu:0", which is read as the GPU when they hand it back.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import os
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _device
from torch.utils._pytree import tree_leaves

from warpsmith.cli.emulated.gpu import EmulatedGpu
from warpsmith.errors import DeviceError

GPU, _GPU_AS_CPU = torch.device("cuda", 0), torch.device("cpu", 0)
_MEMORY_BYTES, _L2_BYTES = 80 << 30, 50 << 20
_Tensor = torch.Tensor
_MOVES = _Tensor.to, _Tensor.type_as, torch.as_tensor, torch.asarray


def _caller() -> str:
    """The module of the nearest frame outside this module."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_globals.get("__name__") in (__name__, None)  # Triton generates code with no module.
        or "torch_function" in frame.f_code.co_name
    ):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _program_asks() -> bool:
    caller = _caller()
    is_library = caller.partition(".")[0] in ("torch", "warpsmith")
    return not is_library or caller == "torch.testing._comparison"  # which prints devices


def _storage(value: object) -> Any:
    """None for what is not a dense CPU tensor."""
    if isinstance(value, _Tensor):
        with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):
            return value.untyped_storage() if value.is_cpu else None
    return None


def _is_on_gpu(value: object) -> bool:
    # Autograd makes gradients unseen, so in a backward pass what has no mark is on the GPU.
    storage = _storage(value)
    in_backward = torch._C._current_graph_task_id() != -1
    return storage is not None and getattr(storage, "on_gpu", in_backward)


def _names_gpu(device: Any) -> bool:
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError(f"there is no {device}: warpsmith emulate has one GPU")
    return bool(device.type == "cuda" or device == _GPU_AS_CPU)


class _Placement(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Runs on the CPU what is meant for the GPU, and marks the results."""

    def __init__(self, gpu: EmulatedGpu) -> None:
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu", "get_device", "data_ptr") and args:
            return self._answer(name, args[0]) if _is_on_gpu(args[0]) else func(*args)
        args, kwargs = list(args), dict(kwargs or {})
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, _Tensor)]
        if func is _Tensor.pin_memory:
            return args[0].clone()
        if func is _Tensor.is_pinned:
            return True
        if func in (_Tensor.cuda, _Tensor.cpu):
            device = "cpu" if func is _Tensor.cpu else [*args, kwargs.get("device")][1] or GPU
            func, args, kwargs = _Tensor.to, args[:1], {**kwargs, "device": device}
        kwargs.pop("pin_memory", None)
        if name in ("mm", "bmm", "addmm", "baddbmm"):  # Only CUDA's take a dtype for the result.
            is_last = bool(args) and isinstance(args[-1], torch.dtype)
            if dtype := args.pop() if is_last else kwargs.pop("out_dtype", None):
                func, args = torch.autocast("cpu", enabled=False)(func), [x.to(dtype) for x in args]
        # Torch applies the default device in a mode below this one.
        if kwargs.get("device") is None and func in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE

        to_gpu = None
        if kwargs.get("device") is not None and func is not torch._C._nn._parse_to:
            to_gpu = _names_gpu(kwargs["device"])
            kwargs["device"] = "cpu" if to_gpu else kwargs["device"]
        elif func in (_Tensor.to, _Tensor.type_as) and len(args) > 1:
            if isinstance(args[1], _Tensor):
                to_gpu = _is_on_gpu(args[1])
            elif isinstance(args[1], str | int | torch.device):
                to_gpu = _names_gpu(args[1])
                args[1] = "cpu" if to_gpu else args[1]
        result = func(*args, **kwargs)
        if to_gpu is not None and func in _MOVES and args and to_gpu != _is_on_gpu(args[0]):
            # A move is a copy. A list has been copied already, and may have become a leaf.
            if result is args[0] or not result.requires_grad:
                result = result.clone()
        self._mark(result, given, to_gpu)
        return result

    def _answer(self, question: str, tensor: Any) -> object:
        asks = _program_asks()
        if question == "data_ptr":
            if not asks or _caller().startswith("triton.") or not tensor.numel():
                return tensor.data_ptr()
            with self._gpu.lock:
                return self._gpu.device.address_of(tensor)
        device = GPU if asks else _GPU_AS_CPU
        if _caller() == "torch.utils.checkpoint":  # It compares with what it saw with the mode off.
            device = tensor.device
        answers = {"device": device, "is_cuda": asks, "is_cpu": not asks, "get_device": asks - 1}
        return answers[question]

    def _mark(self, result: object, given: list[Any], to_gpu: bool | None) -> None:
        made = [s for x in tree_leaves(result) if (s := _storage(x)) is not None]
        if made := [storage for storage in made if not hasattr(storage, "on_gpu")]:
            on_gpu = any(map(_is_on_gpu, given)) if to_gpu is None else to_gpu
            for storage in made:
                if not any(storage is _storage(x) for x in given):
                    storage.on_gpu = on_gpu


class _Queued(contextlib.nullcontext):  # type: ignore[type-arg]
    """A stream or an event. Work is done as it is launched, so there is nothing to wait for."""

    cuda_stream, device, device_index = 0, GPU, 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(self)
        self.record()

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: _Queued) -> float:
        return (end._seconds - self._seconds) * 1e3

    def record_event(self, event: _Queued | None = None) -> _Queued:
        return event or _Queued()

    def query(self) -> bool:
        return True

    def wait(self, other: object = None) -> None:
        pass

    synchronize = wait_stream = wait_event = wait


def _set_device(device: object) -> None:
    if not (isinstance(device, int) and device < 0):
        _names_gpu(device)


def _no_graphs(*args: object, **kwargs: object) -> None:
    raise DeviceError("warpsmith emulate does not cover CUDA graphs")


def _answer_program(module: Any, **answers: Any) -> None:
    """Replaces functions by what they give, but for torch's and Warpsmith's own calls."""

    def replace(real: Callable[..., object], answer: object) -> Callable[..., object]:
        @functools.wraps(real)
        def fake(*args: object, **kwargs: object) -> object:
            if not _program_asks():
                return real(*args, **kwargs)
            return answer() if callable(answer) else answer

        return fake

    for name, answer in answers.items():
        if hasattr(module, name):
            setattr(module, name, replace(getattr(module, name), answer))


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with "cpu" in place of each argument that is "cuda"."""

    def swap(value: object) -> object:
        return "cpu" if isinstance(value, str) and value == "cuda" else value

    @functools.wraps(function)
    def swapped(*args: object, **kwargs: object) -> Any:
        return function(*map(swap, args), **{key: swap(value) for key, value in kwargs.items()})

    return swapped


def _fake_queries(gpu: EmulatedGpu) -> None:
    for name in "Stream", "Event", "device", "device_of":
        setattr(torch.cuda, name, type(name, (_Queued,), {}))
    info, stream = gpu.info, torch.cuda.Stream()
    major, minor = divmod(info.capability, 10)
    properties = types.SimpleNamespace(
        name=f"NVIDIA {gpu.device.name}",
        major=major,
        minor=minor,
        multi_processor_count=info.num_sms,
        total_memory=_MEMORY_BYTES,
        warp_size=32,
        regs_per_multiprocessor=65536,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048 if info.capability in (80, 90, 100, 103) else 1536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=info.shared_bytes,
        shared_memory_per_multiprocessor=info.shared_bytes + 1024,
        L2_cache_size=_L2_BYTES,
    )
    idle = "init synchronize empty_cache set_stream"
    resets = "reset_peak_memory_stats reset_max_memory_allocated"
    memory = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
    for module in torch.cuda, torch.accelerator:
        _answer_program(
            module,
            **dict.fromkeys(f"{idle} {resets}".split()),
            **dict.fromkeys(f"{memory} current_device current_device_index".split(), 0),
            **dict.fromkeys("is_available is_initialized is_bf16_supported".split(), True),
            **dict.fromkeys("current_stream default_stream stream".split(), stream),
            device_count=1,
            current_accelerator=torch.device("cuda"),
            get_device_name=properties.name,
            get_device_capability=(major, minor),
            get_device_properties=properties,
            get_rng_state=torch.get_rng_state,
            mem_get_info=(_MEMORY_BYTES, _MEMORY_BYTES),
            is_current_stream_capturing=False,
            memory_stats=lambda: collections.defaultdict(int),
            memory_summary="",
        )
        module.set_device = module.set_device_index = _set_device
    _Tensor.record_stream = lambda tensor, stream: None
    _answer_program(torch.cuda.nvtx, range_push=0, range_pop=0, mark=None, range=stream)
    _answer_program(torch, get_default_device=lambda: torch.empty(0).device)
    vars(torch.cuda).update(set_rng_state=lambda state, device=None: torch.set_rng_state(state))
    for name in "manual_seed", "manual_seed_all":
        setattr(torch.cuda, name, torch.default_generator.manual_seed)
    torch.cuda.CUDAGraph.__new__ = _no_graphs
    torch.version.cuda = torch.version.cuda or "13.0"


def _fake_device_arguments() -> None:
    """For what takes a device but is not seen by a mode."""
    torch.autocast.__init__ = _on_cpu(torch.autocast.__init__)
    for name in "custom_fwd", "custom_bwd":
        setattr(torch.amp, name, _on_cpu(getattr(torch.amp, name)))
    torch.amp.GradScaler.__init__.__defaults__ = (
        "cpu",
        *torch.amp.GradScaler.__init__.__defaults__[1:],
    )
    torch.amp.GradScaler.__init__ = _on_cpu(torch.amp.GradScaler.__init__)
    is_enabled = _on_cpu(torch.is_autocast_enabled)
    torch.is_autocast_enabled = lambda device_type="cuda": is_enabled(device_type)
    torch.get_autocast_dtype = _on_cpu(torch.get_autocast_dtype)
    torch.get_autocast_gpu_dtype = lambda: torch.get_autocast_dtype("cuda")
    torch.set_autocast_dtype("cpu", torch.float16)

    def restore(storage: Any, location: str) -> Any:
        storage.on_gpu = location.startswith("cuda")
        return storage if storage.on_gpu else None

    torch.serialization.register_package(0, lambda storage: None, restore)
    real_generator = torch.Generator

    class AnyGenerator(type(real_generator)):  # type: ignore[misc]
        def __call__(cls, device: object = "cpu") -> Any:
            return type.__call__(cls) if _names_gpu(device) else real_generator()

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real_generator)

    torch.Generator = AnyGenerator("Generator", (real_generator,), {"device": GPU})


def install(gpu: EmulatedGpu) -> None:
    """From now on, the process seems to have a GPU."""
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    torch.jit._state.disable()
    _fake_queries(gpu)
    _fake_device_arguments()
    mode = _Placement(gpu)

    def placed(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(*args: object, **kwargs: object) -> Any:
            with torch._C._EnableTorchFunction(), mode:
                return function(*args, **kwargs)

        return run

    # A mode is off in new threads and while it handles a call. These run the program's code there.
    torch.autograd._engine_run_backward = placed(torch.autograd._engine_run_backward)
    start, implement = threading.Thread.start, torch.library.Library.impl
    kernels: dict[str, dict[str, Callable[..., Any]]] = {}

    def start_placed(thread: threading.Thread) -> None:
        vars(thread)["run"] = functools.partial(contextvars.copy_context().run, placed(thread.run))
        start(thread)

    def implement_placed(library: Any, op: Any, fn: Any, dispatch_key: str = "", **how: Any) -> Any:
        """An operator's kernels for the CPU and for CUDA become one, which reads the marks."""
        key = dispatch_key or library.dispatch_key
        is_plain = (
            library.ns not in ("aten", "prims") and fn is not torch.library.fallthrough_kernel
        )
        if not is_plain or key not in ("CPU", "CUDA"):
            is_general = is_plain and key in ("", "CompositeExplicitAutograd")
            return implement(library, op, placed(fn) if is_general else fn, dispatch_key, **how)
        name = f"{library.ns}/{(op if isinstance(op, str) else op.name()).split('::')[-1]}/CPU"

        def choose(*args: object, **kwargs: object) -> Any:
            wanted = "CUDA" if any(map(_is_on_gpu, tree_leaves((args, kwargs)))) else "CPU"
            return kernels[name].get(wanted, fn)(*args, **kwargs)

        if name not in torch.library._impls:
            kernels[name] = {}
            implement(library, op, placed(choose), "CPU", **how)
        kernels.setdefault(name, {})[key] = fn

    threading.Thread.start = start_placed  # type: ignore[assignment, method-assign]
    torch.library.Library.impl = implement_placed
    mode.__enter__()
