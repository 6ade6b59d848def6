"""Launches of PTX: each by itself, or on a device that remembers."""

from __future__ import annotations

import collections
import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from warpsmith._core.emulator import (
    DEFAULT_MAX_STEPS,
    DEVICES,
    Kernel,
    Options,
    Region,
    default_device,
    encode_tensor_map,
    load_variable,
    with_addresses,
)
from warpsmith.emulator.allocations import Allocations, Argument, is_array, locate
from warpsmith.emulator.profile import Profile
from warpsmith.errors import ArgumentError
from warpsmith.runtime.launch_checks import (
    Check,
    by_value,
    emulation_options,
    three_sizes,
    unsigned,
)
from warpsmith.runtime.tensor_map import TensorMap, array_behind


def launch(
    ptx: str | bytes,
    entry: str,
    args: Sequence[Any],
    grid: Sequence[int] = (1, 1, 1),
    block: Sequence[int] = (128, 1, 1),
    cluster: Sequence[int] = (1, 1, 1),
    shared_bytes: int = 0,
    check: Check = True,
    seed: int = 0,
    max_steps: int = DEFAULT_MAX_STEPS,
    device: str | None = None,
    registers: int = 0,
    threads: int | None = None,
) -> None:
    """Runs one kernel of a PTX module, and raises EmulationError for what it finds wrong.

    A NumPy array is passed as a pointer and written in place. A `TensorMap`, NumPy scalars and
    bytes are passed by value. `grid` counts blocks, also when there are clusters.

    `check=False` turns off the search for races, hazards and doubtful values; bounds are always
    checked. `check="strict"` also reports what the PTX manual forbids but other compilers rely on.
    `seed` chooses the order in which warps run and asynchronous work completes. One block may take
    `max_steps` steps, each a warp's instruction or one access to memory.

    `device` is one of `DEVICES`, by default the usual one for the PTX's target. It decides how many
    blocks are resident at once, as do a thread's `registers` if they are given. Independent
    clusters run on `threads` of the host, by default one a core; only the time depends on that.
    """
    arrays = {
        index: locate(array_behind(arg), f"argument {index}")
        for index, arg in enumerate(args)
        if isinstance(arg, TensorMap) or is_array(arg)
    }
    regions = with_addresses(
        [view.region(f"argument {index}", 0) for index, (_, view) in arrays.items()]
    )
    addresses = {
        index: region.address + first - view.start
        for (index, (first, view)), region in zip(arrays.items(), regions, strict=True)
    }
    options = emulation_options(check, seed, max_steps, device, registers, threads)
    _run(Kernel(ptx, entry), args, addresses, regions, grid, block, cluster, shared_bytes, options)


class Device:
    """An emulated GPU, on which addresses and module variables last from one launch to the next.

    `target` is an architecture such as "sm_90a", or one of `DEVICES`. Its memory is that of NumPy
    arrays and of torch tensors on the CPU. It keeps none of them alive: an address is good for as
    long as the array, or any view of the same memory, exists, and a later use is reported.
    """

    def __init__(self, target: str) -> None:
        if not isinstance(target, str) or not (target in DEVICES or target.startswith("sm_")):
            raise ArgumentError(
                f'a device is a target such as "sm_90a", or one of {", ".join(DEVICES)}; '
                f"not {target!r}"
            )
        self.name = target if target in DEVICES else default_device(target)
        self._allocations = Allocations()
        self._kernels: dict[tuple[str | bytes, str], Kernel] = {}
        # For each area of addresses, the number of what a module declares at each position.
        self._numbers: dict[int, dict[tuple[str | bytes, int], int]] = collections.defaultdict(dict)
        self._variables: dict[int, tuple[Region, NDArray[np.uint8]]] = {}

    def __repr__(self) -> str:
        return f"ws.emulator.Device({self.name!r})"

    def address_of(self, array: Any, name: str | None = None) -> int:
        """The device address of the array's first element, to put in a struct or another array.

        Every later launch may use the array's bytes. Reports call it `name`.
        """
        first, view = locate(array, name or "the array")
        allocation = self._allocations.holding(array)
        shape = " x ".join(map(str, array.shape))
        allocation.name = allocation.views[view] = str(
            name or allocation.views.get(view) or f"an array of {shape} {array.dtype}"
        )
        return first + allocation.shift

    def encode(self, tensor_map: TensorMap, name: str | None = None) -> bytes:
        """The 128 bytes of a tensor map, to put in a struct or an array.

        They are the emulator's, and mean nothing to a GPU. `name` is as for `address_of`.
        """
        if not isinstance(tensor_map, TensorMap):
            raise ArgumentError(f"encode takes a TensorMap, not {type(tensor_map).__name__}")
        return encode_tensor_map(tensor_map, self.address_of(tensor_map.array, name))

    def variable(self, ptx: str | bytes, name: str, dtype: DTypeLike = "uint8") -> NDArray[Any]:
        """The memory of a module's `.global` or `.const` variable, to read or to write."""
        variables = load_variable(ptx, name, functools.partial(self._number, ptx))
        self._add_variables(variables)
        return self._variables[variables[0][1]][1].view(dtype)

    def launch(
        self,
        ptx: str | bytes,
        entry: str,
        args: Sequence[Any],
        grid: Sequence[int] = (1, 1, 1),
        block: Sequence[int] = (128, 1, 1),
        cluster: Sequence[int] = (1, 1, 1),
        shared_bytes: int = 0,
        check: Check = True,
        seed: int = 0,
        max_steps: int = DEFAULT_MAX_STEPS,
        *,
        registers: int = 0,
        threads: int | None = None,
        names: Sequence[str | None] = (),
        profile: bool = False,
        follows_pointers: bool = True,
    ) -> Profile | None:
        """Runs one kernel, as `ws.emulator.launch` does. The same text is the same module.

        An argument may also be an address from `address_of`. Reports call the arrays among the
        arguments by `names`. With `profile`, it returns the launch's profile. A kernel that takes
        no pointer from memory or from an integer may be given `follows_pointers=False`. Its
        arguments are then bounded by their own views, whatever `address_of` has been given.
        """
        options = emulation_options(check, seed, max_steps, self.name, registers, threads, profile)
        kernel = self._kernel(ptx, entry)
        addresses, arrays = {}, []
        for index, arg in enumerate(args):
            if isinstance(arg, TensorMap) or is_array(arg):
                name = names[index] if index < len(names) else None
                addresses[index], argument = self._pass(array_behind(arg), index, name)
                arrays.append(argument)
            elif isinstance(arg, int) and self._allocations.has_address(arg):
                addresses[index] = arg
        regions, owners = self._allocations.regions(arrays, follows_pointers)
        regions += [region for region, _ in self._variables.values()]
        _run(kernel, args, addresses, regions, grid, block, cluster, shared_bytes, options)
        del owners  # Until now, no other thread could free them.
        return Profile.of(options) if profile else None

    def profile(self, ptx: str | bytes, entry: str, args: Sequence[Any], **options: Any) -> Profile:
        """Runs one kernel and counts what each line does. The options are those of `launch`.

        Unlike a launch, it looks for races only if it is given `check=True`.
        """
        profile = self.launch(ptx, entry, args, **{"check": False, **options, "profile": True})
        assert profile is not None
        return profile

    def _pass(self, array: Any, index: int, name: str | None) -> tuple[int, Argument]:
        first, view = locate(array, name or f"argument {index}")
        allocation = self._allocations.holding(array)
        name = name or allocation.views.get(view)
        allocation.name = name or allocation.name or f"argument {index} of an earlier launch"
        allocation.passed = view.joined(allocation.passed or view)
        return first + allocation.shift, Argument(allocation, view, name or f"argument {index}")

    def _kernel(self, ptx: str | bytes, entry: str) -> Kernel:
        if (ptx, entry) not in self._kernels:
            kernel = Kernel(ptx, entry, functools.partial(self._number, ptx))
            self._add_variables(kernel.variables())
            self._kernels[ptx, entry] = kernel
        return self._kernels[ptx, entry]

    def _number(self, ptx: str | bytes, area: int, position: int) -> int:
        numbers = self._numbers[area]
        return numbers.setdefault((ptx, position), len(numbers))

    def _add_variables(self, variables: Sequence[tuple[str, int, int, bool, bytes]]) -> None:
        for name, address, size, writable, initial in variables:
            if address not in self._variables:
                memory = np.zeros(size, np.uint8)
                memory[: len(initial)] = np.frombuffer(initial, np.uint8)
                region = Region(name, memory.ctypes.data, size, writable, address)
                self._variables[address] = region, memory


def _run(
    kernel: Kernel,
    args: Sequence[Any],
    addresses: dict[int, int],
    regions: Sequence[Region],
    grid: Sequence[int],
    block: Sequence[int],
    cluster: Sequence[int],
    shared_bytes: int,
    options: Options,
) -> None:
    kernel.launch(
        [_parameter(index, arg, addresses.get(index)) for index, arg in enumerate(args)],
        regions,
        three_sizes("grid", grid),
        three_sizes("block", block),
        three_sizes("cluster", cluster),
        unsigned("shared_bytes", shared_bytes, bits=32),
        options,
    )


def _parameter(index: int, arg: object, address: int | None) -> bytes:
    if address is None:
        return bytes(arg) if isinstance(arg, ctypes.Structure) else by_value(index, arg)
    if isinstance(arg, TensorMap):
        return encode_tensor_map(arg, address)
    return address.to_bytes(8, "little")
