"""Runs an operator on arrays."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from warpsmith import executable
from warpsmith._core.runtime import emulation, fingerprint, repeat_call
from warpsmith.builder.function import PrimFunc
from warpsmith.errors import ArgumentError, DeviceError
from warpsmith.ops.arrays import ArraySpec, Shaped, allocator, dense
from warpsmith.ops.device import DeviceInfo
from warpsmith.ops.functions.traced import Traced, tensors_of
from warpsmith.ops.op import Op
from warpsmith.runtime.arrays import ArrayInfo, describe

_MAX_REMEMBERED_CALLS = 4096


@functools.cache
def find_device(ordinal: int | None, emulate: str | None) -> DeviceInfo:
    """The GPU that holds a call's arrays, or the one that `emulate` stands for."""
    return DeviceInfo.of_gpu(ordinal or 0) if emulate is None else DeviceInfo.of_target(emulate)


@functools.cache
def _compile(function: PrimFunc, arch: str) -> executable.Executable:
    return executable.compile(function, arch)


def check_out_kind(op: Op[Any], out: Shaped, spec: ArraySpec) -> None:
    """Refuses an `out` whose shape or dtype is not that of the first output."""
    dtypes = (out.dtype,) if out.dtype in op.out_dtypes else op.out_dtypes or (spec.dtype,)
    if out.shape != spec.shape or out.dtype not in dtypes:
        raise ArgumentError(
            f"{op.name}: 'out' must be {' or '.join(dtypes)} "
            f"of shape {spec.shape}, but is {out.dtype} of shape {out.shape}"
        )


class _Call(NamedTuple):
    """What is remembered of a call. `repeat_call` reads it too."""

    compiled: executable.Executable | None  # None if every output is empty
    allocators: tuple[Callable[[], Any], ...]  # of the outputs


class Runner:
    """Makes an operator callable: checks a call, and compiles and launches its best configuration.

    The checks and the choice are remembered for arguments that agree in everything but their
    addresses and contents. A tensor that requires a gradient is refused.
    """

    def __init__(self, op: Op[Any]) -> None:
        self.op = op
        read = [f"a tensor of {each.name}" for each in op.functions() for _ in each.kinds]
        self._names = (*(operand.name for operand in op.operands), "out", *read)
        self.reads_tensors = bool(read)
        self._captured = tensors_of(op.functions())
        self.calls: dict[bytes | tuple[bytes, DeviceInfo], _Call] = {}
        self._compiled: dict[tuple[Hashable, str], executable.Executable] = {}

    def __call__(self, *operands: Any, out: Any = None, emulate: str | None = None) -> Any:
        """The output, or a tuple of them. The first goes to `out`, if that is given.

        New arrays are of the first operand's framework. With `emulate`, a target, host arrays go
        through the emulator, in the configuration that the usual GPU of that target would get.
        """
        if len(operands) != len(self.op.operands):
            names = ", ".join(operand.name for operand in self.op.operands)
            raise TypeError(f"{self.op.name} takes the operands {names}")
        return self.call(operands, out, emulate, self._captured)

    def call(
        self, operands: tuple[Any, ...], out: Any, emulate: str | None, captured: tuple[Any, ...]
    ) -> Any:
        """The same, with the tensors that the operator's functions are to read."""
        if (
            emulate is None
            and (made := repeat_call(self.calls, operands, out, captured)) is not None
        ):
            return made
        block = emulation.get()
        if block is not None and emulate is None:
            emulate = block.arch
        kind, ordinal = fingerprint((*operands, out, *captured), self._names, emulate is not None)
        device = find_device(ordinal, emulate)
        key = kind if emulate is None else (kind, device)
        if (call := self.calls.get(key)) is None:
            if len(self.calls) >= _MAX_REMEMBERED_CALLS:
                self.calls.clear()
            call = self._prepare(device, emulate is not None, operands, out, captured)
            self.calls[key] = call

        compiled, (allocate_first, *allocate_others) = call
        if out is None:
            out = allocate_first()
        others = [allocate() for allocate in allocate_others]
        if compiled is not None:
            arguments = *(x for x in operands if x is not None), out, *others, *captured
            if emulate is None:
                compiled(*arguments)
            elif block is None:
                compiled.emulate(*arguments)
            else:
                compiled._call_emulated(block._replace(arch=emulate), arguments)
        return (out, *others) if others else out

    def _prepare(
        self,
        device: DeviceInfo,
        emulated: bool,
        operands: Sequence[Any],
        out: Any,
        captured: Sequence[Any],
    ) -> _Call:
        op = self.op
        inputs = self._describe(operands, emulated)
        first, *others = op.infer(*inputs)
        if out is None:
            outputs = [dense(*first)]
        else:
            outputs = [describe(out, "out", on_host=emulated)]
            self._check_out(outputs[0], first, inputs)
            for name, tensor in zip(self._names[len(operands) + 1 :], captured, strict=True):
                if outputs[0].may_overlap(describe(tensor, name, on_host=emulated)):
                    raise ArgumentError(f"{op.name}: 'out' overlaps {name}")
        if others:
            outputs += itertools.starmap(dense, others)
        allocators = tuple([allocator(operands[0], spec) for spec in (first, *others)])
        if 0 in first.shape and all(0 in spec.shape for spec in others):
            return _Call(None, allocators)

        if op.targets and device.arch not in op.targets:
            refusal = ArgumentError if emulated else DeviceError
            raise refusal(f"{op.name} needs {' or '.join(op.targets)}, not {device.arch}")
        config = next(op.configs(device, *inputs, *outputs), None)
        if config is None:
            raise ArgumentError(f"{op.name} has no configuration for these arguments")
        return _Call(self.compile(config, device.arch), allocators)

    def compile(self, config: Hashable, arch: str) -> executable.Executable:
        """The function of a configuration, which is kept for the calls that choose it."""
        if (compiled := self._compiled.get((config, arch))) is None:
            compiled = self._compiled[config, arch] = _compile(self.op.build(config), arch)
        return compiled

    def _describe(self, operands: Sequence[Any], emulated: bool) -> list[Any]:
        """The operands, with an `ArrayInfo` in the place of each array."""
        inputs: list[Any] = []
        for (name, is_number, is_optional, *_), value in zip(
            self.op.operands, operands, strict=True
        ):
            if value is None and is_optional:
                inputs.append(value)
            elif not is_number:
                inputs.append(describe(value, name, on_host=emulated))
            elif value is None or (hasattr(value, "__dlpack__") and not np.isscalar(value)):
                raise ArgumentError(
                    f"{self.op.name}: '{name}' must be a number, not {type(value).__name__}"
                )
            else:
                inputs.append(value)
        return inputs

    def _check_out(self, out: ArrayInfo, spec: ArraySpec, inputs: Sequence[Any]) -> None:
        op = self.op
        check_out_kind(op, out, spec)
        if 0 in out.shape:
            return
        if 0 in out.strides and any(
            extent > 1 and stride == 0
            for extent, stride in zip(out.shape, out.strides, strict=True)
        ):
            raise ArgumentError(f"{op.name}: 'out' is a broadcast view, with strides {out.strides}")
        for operand, x in zip(op.operands, inputs, strict=True):
            if operand.overlap == "any" or type(x) is not ArrayInfo or not out.may_overlap(x):
                continue
            if operand.overlap == "none" or x != out:
                raise ArgumentError(
                    f"{op.name}: 'out' overlaps '{operand.name}': give it memory of its own"
                )


_runners: dict[tuple[type[Op[Any]], tuple[Any, ...]], Runner] = {}


def runner_for(kind: type[Op[Any]], options: tuple[Any, ...]) -> Runner:
    """The one runner of `kind(*options)`."""
    if (runner := _runners.get((kind, options))) is None:
        # The table and the configurations must not keep a call's tensors alive.
        options = tuple(
            dataclasses.replace(x, tensors=()) if isinstance(x, Traced) else x for x in options
        )
        runner = _runners.setdefault((kind, options), Runner(kind(*options)))
    return runner
