"""What a library function does around its registered operator: autocast, `out` and DTensors."""

from __future__ import annotations

import json
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from warpsmith.errors import ArgumentError
from warpsmith.ops.functions.traced import tensors_of
from warpsmith.ops.functions.values import is_array
from warpsmith.ops.op import Op, Operand
from warpsmith.ops.pytorch.operators import Operator, as_literals, snapshot, spec_of
from warpsmith.ops.runner import check_out_kind

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_LOWERED = (torch.float32, torch.float16, torch.bfloat16)


def call(
    kind: type[Op[Any]],
    options: Sequence[Any],
    operands: Sequence[Any],
    out: Any,
    emulate: str | None,
) -> Any:
    """`ws.ops.run`, through the dispatcher."""
    name = Operator.of(kind).name
    return call_by_name(name, as_literals(options), operands, tensors_of(options), out, emulate)


def call_by_name(
    name: str,
    literals: Sequence[Any],
    operands: Sequence[Any],
    captured: Sequence[Any],
    out: Any,
    emulate: str | None,
) -> Any:
    """The same, with arguments that a graph can hold."""
    operator, options = Operator.named(name), json.dumps(literals, default=guard_scalar)
    op = operator.op(options)
    operands, captured = lasting(operands, captured)
    operands = [_checked(name, *pair) for pair in zip(op.operands, operands, strict=True)]
    captured = [_beside(operands[0], _checked(name, Operand("captured"), x)) for x in captured]
    if out is None:
        operands = [autocast(*pair) for pair in zip(op.operands, operands, strict=True)]
    specs = op.infer(*map(spec_of, operands))
    if out is not None:
        out = _checked(name, Operand("out"), out)
        check_out_kind(op, spec_of(out), specs[0])
    if _is_tracked(operands) and (full := op.for_backward()) is not op:
        op, options = full, json.dumps(as_literals(list(vars(full).values())))

    def compute(operands: Sequence[Any], captured: Sequence[Any]) -> Any:
        out_dtype = None if out is None else out.dtype
        return operator.overload(*operands, captured, options, out_dtype, emulate)

    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    if any(isinstance(x, dtensor) for x in operands):
        from warpsmith.ops.pytorch import sharding

        first, *others = sharding.call(op, compute, operands, captured)[: len(specs)]
    else:
        first, *others = compute(operands, captured)[: len(specs)]
    if out is not None:
        first = out.copy_(first)
    return (first, *others) if others else first


def _checked(name: str, operand: Operand, x: Any) -> Any:
    """The operand, as the schema takes it."""
    if x is None and operand.optional:
        return x
    if operand.number and isinstance(x, _SYMBOLIC):  # A configuration may depend on its value.
        return guard_scalar(x)
    if operand.number and isinstance(x, numbers.Real):
        return x.item() if isinstance(x, np.generic) else x
    if not operand.number and is_array(x):
        return x if isinstance(x, torch.Tensor) else torch.from_dlpack(x)
    wanted = "number" if operand.number else "tensor"
    raise ArgumentError(f"{name}: '{operand.name}' must be a {wanted}, not {type(x).__name__}")


def _is_tracked(operands: Sequence[Any]) -> bool:
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def lasting(operands: Sequence[Any], captured: Sequence[Any]) -> tuple[Any, Any]:
    """Autograd cannot tell that another framework's array has changed, so it gets a copy."""
    if not _is_tracked(operands):
        return operands, captured
    return [_copy_if_foreign(x) for x in operands], [_copy_if_foreign(x) for x in captured]


def _copy_if_foreign(x: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():  # It takes a NumPy number for an array too.
        return snapshot(torch.from_numpy(x)) if isinstance(x, np.ndarray) and x.ndim else x
    return x if isinstance(x, torch.Tensor) or not is_array(x) else snapshot(torch.from_dlpack(x))


def _beside(first: Any, x: Any) -> Any:
    """As elsewhere in torch, a scalar on the CPU may meet tensors on a GPU."""
    if x.ndim == 0 and x.is_cpu and first.is_cuda:
        return torch.empty((), dtype=x.dtype, device=first.device).fill_(x)
    return x


def autocast(operand: Operand, x: Any) -> Any:
    """A tensor, or None, in the dtype that the operator gets it in."""
    if not operand.autocast or x is None or x.dtype not in _LOWERED or x.is_meta:
        return x
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x
