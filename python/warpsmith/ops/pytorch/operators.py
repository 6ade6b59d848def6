"""Registers an `Op` with PyTorch's dispatcher: its kernel, fake implementation and gradient."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import torch

from warpsmith.errors import ArgumentError
from warpsmith.ops.arrays import ArraySpec
from warpsmith.ops.functions.traced import Traced
from warpsmith.ops.functions.values import dtype_name
from warpsmith.ops.op import Op
from warpsmith.ops.pytorch import gradients
from warpsmith.ops.runner import runner_for

_library = torch.library.Library("warpsmith", "FRAGMENT")
_registered: dict[type[Op[Any]], Operator] = {}


def _copy(x: torch.Tensor) -> torch.Tensor:
    """What a broadcast view repeats is copied once."""
    distinct = tuple(slice(None if stride else 1) for stride in x.stride())
    return x[distinct].clone().expand(x.shape)


# A compiler would drop a plain clone, or put it off until the backward pass.
_library.define("snapshot(Tensor x) -> Tensor", tags=(torch.Tag.needs_exact_strides,))
_library.impl("snapshot", _copy, "CompositeExplicitAutograd")
snapshot = torch.ops.warpsmith.snapshot.default


def as_literals(options: Sequence[Any]) -> list[Any]:
    """The options, in a form that can stand in a graph."""
    return [
        {"name": x.name, "steps": x.steps, "kinds": x.kinds} if isinstance(x, Traced) else x
        for x in options
    ]


@functools.lru_cache(maxsize=1024)
def _options_of(text: str) -> Any:
    def restore(x: Any) -> Any:
        if isinstance(x, dict):
            return Traced(**{name: restore(field) for name, field in x.items()})
        return tuple(map(restore, x)) if isinstance(x, list) else x

    return restore(json.loads(text))


def spec_of(x: Any) -> Any:
    """What `Op.infer` takes in the place of an operand."""
    if not isinstance(x, torch.Tensor):
        return x
    return ArraySpec(tuple(x.shape), dtype_name(x.dtype).replace("fn_x2", "fnx2"))


class Operator:
    """`torch.ops.warpsmith.<name>(*operands, captured, options, out_dtype, emulate) -> outputs`.

    `options` is JSON, so that a graph that is stored, or cached on disk, means the same in any
    process. `captured` are the tensors that the functions among the options read.
    """

    def __init__(self, kind: type[Op[Any]]) -> None:
        self.kind = kind
        is_ours = kind.__module__.startswith("warpsmith.")
        self.name = kind.name if is_ours else f"{kind.name}_op{len(_registered)}"
        operands = [
            f"{'Scalar' if x.number else 'Tensor'}{'?' * x.optional} {x.name}"
            for x in kind.operands
        ]
        _library.define(
            f"{self.name}({', '.join(operands)}, Tensor[] captured, str options, "
            "ScalarType? out_dtype, str? emulate) -> Tensor[]",
            tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
        )
        self.overload = getattr(torch.ops.warpsmith, self.name).default
        _library.impl(self.name, self._compute, "CompositeExplicitAutograd")
        _library.impl(self.name, self._record, "Autograd", with_keyset=True)
        torch.library.register_fake(self.overload, self._allocate, lib=_library)

    @staticmethod
    def of(kind: type[Op[Any]]) -> Operator:
        """The operator of `kind`, which is registered when it is first asked for."""
        return _registered.get(kind) or _registered.setdefault(kind, Operator(kind))

    @staticmethod
    def named(name: str) -> Operator:
        return next(each for each in _registered.values() if each.name == name)

    def op(self, options: str, captured: Sequence[torch.Tensor] = ()) -> Op[Any]:
        """The `Op` with these options, whose functions read `captured`."""
        left = iter(captured)
        return self.kind(
            *(
                dataclasses.replace(x, tensors=tuple(next(left) for _ in x.kinds))
                if captured and isinstance(x, Traced)
                else x
                for x in _options_of(options)
            )
        )

    def _allocate(self, *args: Any) -> list[torch.Tensor]:
        *operands, _, options, out_dtype, _ = args
        first, *others = self.op(options).infer(*map(spec_of, operands))
        if out_dtype is not None:
            first = ArraySpec(first.shape, dtype_name(out_dtype))
        return [
            operands[0].new_empty(x.shape, dtype=getattr(torch, x.dtype)) for x in (first, *others)
        ]

    def _compute(self, *args: Any) -> list[torch.Tensor]:
        *operands, captured, options, out_dtype, emulate = args
        out = None if out_dtype is None else self._allocate(*args)[0]
        runner = runner_for(self.kind, _options_of(options))
        with torch.no_grad():  # The operands keep `requires_grad` below autograd.
            outputs = runner.call(tuple(operands), out, emulate, tuple(captured))
        return list(outputs) if isinstance(outputs, tuple) else [outputs]

    def _record(self, keys: Any, *args: Any) -> Any:
        *operands, captured, options, out_dtype, emulate = args
        names = [operand.name for operand in self.kind.operands]
        tracked = gradients.tracked(self.name, names, operands)
        if gradients.tracked(self.name, ["captured"] * len(captured), captured):
            raise ArgumentError(
                f"{self.name}: a function reads a tensor that requires grad, but such tensors get "
                "no gradient: close over its .detach()"
            )
        if not tracked:
            return gradients.below_autograd(self.overload, keys, args)
        if self.kind.backward is None:
            raise gradients.missing(self.name, tracked[0])
        count = len(operands)

        def forward() -> Any:
            return gradients.below_autograd(self.overload, keys, args)

        def backward(grads: Any, outputs: Any, inputs: Any, needed: Any) -> Any:
            op: Any = self.op(options, inputs[count:])
            if (full := op.for_backward()) != op:  # Only a direct call of the operator comes here.
                text = json.dumps(as_literals(list(vars(full).values())))
                outputs = self.overload(*inputs[:count], inputs[count:], text, out_dtype, emulate)
                grads = (*grads, *[None] * (len(outputs) - len(grads)))
            return full.backward(
                grads, outputs, *inputs[:count], needed=needed[:count], emulate=emulate
            )

        rule = gradients.Rule(self.name, names, backward, self.kind.unsaved, permuted_heads=True)
        return list(gradients.Recorded.apply(rule, forward, *operands, *captured))
