"""A driver for Triton that launches in the emulator. Triton compiles as it does for a GPU."""

from __future__ import annotations

import functools
import inspect
import re
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia
from triton.runtime import _allocation

from warpsmith.cli.emulated.gpu import EmulatedGpu
from warpsmith.cli.emulated.torch_cuda import GPU
from warpsmith.cli.emulated.triton_lines import with_users_lines
from warpsmith.emulator import TensorMap
from warpsmith.errors import ArgumentError

_Files = dict[str, Path]  # what Triton made of a kernel, by suffix
_SCALARS: dict[str, Any] = {
    **{f"i{bits}": f"int{max(bits, 8)}" for bits in (1, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{max(bits, 8)}" for bits in (1, 8, 16, 32, 64)},
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "f32": "float32",
    "bf16": ml_dtypes.bfloat16,
}
# A cubin's attribute EIATTR_REGCOUNT: its format, code and size, a symbol, and the count.
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00..\0\0(.)\0\0\0", re.DOTALL)
# The operations of Triton's IR by which a kernel can get a pointer that is not an argument.
_MAKES_POINTERS = re.compile(r"int_to_ptr|reinterpret_tensor_desc|ptr<!tt.ptr|inline_asm.*!tt.ptr")


def tensor_behind(value: Any) -> Any:
    """The tensor of a descriptor or of `triton.reinterpret`; any other argument as it is."""
    while not isinstance(value, torch.Tensor) and hasattr(value, "base"):
        value = value.base
    return value


def _scalar(kind: str, value: Any) -> object:
    return np.asarray(value).astype(_SCALARS[kind]).tobytes()


class _Utilities:
    """What Triton asks of `driver.active.utils`."""

    def __init__(self, gpu: EmulatedGpu) -> None:
        self._gpu = gpu

    def get_device_properties(self, device: object) -> dict[str, int]:
        info = self._gpu.info
        return {
            "max_shared_mem": info.shared_bytes,
            "multiprocessor_count": info.num_sms,
            "max_num_regs": 65536,
            "warpSize": 32,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[object, ...]:
        """The module, the function, its registers and spills, and the threads it may have."""
        registers = max((count[0] for count in _REGISTER_COUNT.findall(cubin)), default=0)
        return name, types.SimpleNamespace(registers=registers), registers, 0, 1024

    def unload_module(self, module: object) -> None:
        pass

    def set_printf_fifo_size(self, size: int) -> None:
        pass

    def fill_tma_descriptor(
        self,
        address: int,
        swizzle: int,
        itemsize: int,
        data_type: int,
        box: Sequence[int],
        shape: Sequence[int],
        strides: Sequence[int],
        fill: int,
        lower: Sequence[int] = (),
        upper: Sequence[int] = (),
        steps: Sequence[int] = (),
    ) -> Callable[[object], TensorMap]:
        """Gives a tensor's map. Only an im2col map has corners and steps."""
        rank = len(shape)
        box = [*[1] * (rank - len(box)), *box]
        parts = shape, [stride * itemsize for stride in strides[:-1]], box, steps or [1] * rank
        numbers = [int(number) for part in parts for number in reversed(part)]
        numbers += [0, swizzle, 0, fill, data_type, *reversed(lower), *reversed(upper)]
        return lambda tensor: TensorMap.from_numbers(f"uint{8 * itemsize}", rank, tensor, *numbers)

    fill_tma_descriptor_tiled = fill_tma_descriptor_im2col = fill_tma_descriptor


class _Launcher:
    """Launches one compiled kernel."""

    def __init__(self, gpu: EmulatedGpu, files: dict[str, _Files], src: Any, metadata: Any) -> None:
        self._gpu, self._files = gpu, files
        self._src, self._metadata = src, metadata

    def _read(self, suffix: str) -> str:
        path = self._files[self._metadata.hash].get(suffix)
        return path.read_text(encoding="utf-8") if path else ""

    @functools.cached_property
    def _follows_pointers(self) -> bool:
        code = self._read(".ttgir")
        return not code or bool(_MAKES_POINTERS.search(code))

    @functools.cached_property
    def _ptx(self) -> str:
        ptx = self._read(".ptx")
        has_source = hasattr(self._src, "fn")
        return with_users_lines(ptx, self._src.fn.fn.__code__.co_filename if has_source else "")

    def __call__(self, x: int, y: int, z: int, stream: int, function: Any, *rest: Any) -> None:
        _, description, enter_hook, exit_hook, *args = rest
        gpu, metadata = self._gpu, self._metadata
        if x * y * z == 0:
            return
        ctas = metadata.num_ctas
        maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
        signature = self._src.signature.items()
        named = [
            parameter
            for (name, kind), value in zip(signature, args, strict=True)
            for parameter in self._parameters(str(name), kind, value, maps)
        ]
        for kind, allocator in ("global", "_allocator"), ("profile", "_profile_allocator"):
            scratch = bytes(8)
            if size := x * y * z * ctas * getattr(metadata, f"{kind}_scratch_size"):
                alignment = getattr(metadata, f"{kind}_scratch_align")
                scratch = getattr(_allocation, allocator).get()(size, alignment, stream)
            named.append((f"{kind} scratch memory", scratch))

        if enter_hook:
            enter_hook(description)
        with gpu.launching(metadata.name), torch._C.DisableTorchFunction():
            profile = gpu.device.launch(
                self._ptx,
                metadata.name,
                [value for _, value in named],
                grid=(x * ctas, y, z),
                block=(32 * metadata.num_warps,),
                cluster=(ctas,),
                shared_bytes=metadata.shared,
                seed=gpu.seed,
                max_steps=gpu.max_steps,
                registers=function.registers,
                names=[name for name, _ in named],
                profile=gpu.profiles,
                follows_pointers=self._follows_pointers,
            )
            if profile is not None:
                gpu.profiled += profile.launches
        if exit_hook:
            exit_hook(description)

    def _parameters(
        self, name: str, kind: Any, value: Any, maps: Iterator[object]
    ) -> Iterator[tuple[str, object]]:
        """The PTX parameters that one argument becomes, each with the name that reports give it."""
        if isinstance(kind, tuple):
            for index, (each, item) in enumerate(zip(kind, value, strict=True)):
                yield from self._parameters(f"{name}[{index}]", each, item, maps)
        elif kind.startswith("tensordesc"):
            yield from ((name, each) for each in _descriptor(value, next(maps, None)))
        elif kind.startswith("*"):
            yield name, _pointer(name, value)
        elif kind != "constexpr":
            yield name, _scalar(kind, value)


def _pointer(name: str, value: Any) -> object:
    if isinstance(tensor := tensor_behind(value), torch.Tensor):
        return tensor
    address = value.data_ptr() if hasattr(value, "data_ptr") else value
    if not isinstance(address, int | None):
        raise ArgumentError(f"{name} must be a tensor or an address, not {type(value).__name__}")
    return _scalar("u64", address or 0)


def _descriptor(descriptor: Any, layout: object) -> list[object]:
    """A tensor map, or a pointer with sizes, strides and flags; then the sizes and the strides."""
    unused = [None] * (len(inspect.signature(nvidia.make_tensordesc_arg).parameters) - 2)
    first, *numbers = nvidia.make_tensordesc_arg(descriptor, layout, *unused)
    rank, tensor = len(descriptor.shape), tensor_behind(descriptor)
    kinds = ["i32"] * rank + ["i64"] * rank
    if layout is None:
        kinds = ["i64"] * 2 * rank + ["i1"] * (len(numbers) - 4 * rank) + kinds
    return [tensor if layout is None else first(tensor), *map(_scalar, kinds, numbers)]


class _Driver(nvidia.CudaDriver):  # type: ignore[misc]
    def __init__(self, gpu: EmulatedGpu) -> None:
        self._target = GPUTarget("cuda", gpu.info.capability, 32)
        self._files: dict[str, _Files] = {}
        self.utils = _Utilities(gpu)
        self.launcher_cls = functools.partial(_Launcher, gpu, self._files)
        self.get_current_device = lambda: 0
        self.set_current_device = lambda device: None
        self.get_current_stream = lambda device=None: 0
        self.get_device_capability = lambda device=None: divmod(self._target.arch, 10)

    def note_files(
        self, module: object, function: object, name: str, files: dict[str, str], key: str
    ) -> None:
        """A driver is given only the cubin, so the PTX comes from the hook for loading."""
        self._files[key] = {Path(file).suffix: Path(path) for file, path in files.items()}

    def get_current_target(self) -> Any:
        return self._target

    def get_active_torch_device(self) -> Any:
        return GPU

    def get_empty_cache_for_benchmark(self) -> Any:
        return torch.empty(0)


def install(gpu: EmulatedGpu) -> None:
    """Makes the emulator Triton's driver."""
    driver = _Driver(gpu)
    triton.runtime.driver.set_active(driver)
    triton.runtime.driver._default = driver
    triton.knobs.runtime.kernel_load_start_hook.add(driver.note_files)
    triton.knobs.runtime.interpret = False
    triton.knobs.compilation.store_binary_only = False
    triton.knobs.compilation.disable_line_info = False
