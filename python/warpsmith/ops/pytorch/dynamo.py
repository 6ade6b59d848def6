"""A library call as torch.compile sees it: one node, which later tracing opens up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from warpsmith.ops.functions.traced import tensors_of
from warpsmith.ops.functions.values import constant_when_compiling
from warpsmith.ops.op import Op
from warpsmith.ops.pytorch.calls import call_by_name, lasting
from warpsmith.ops.pytorch.operators import Operator, as_literals

torch.compiler.allow_in_graph(call_by_name)


@constant_when_compiling
def _register(kind: type[Op[Any]]) -> str:
    return Operator.of(kind).name


def call(
    kind: type[Op[Any]],
    options: Sequence[Any],
    operands: Sequence[Any],
    out: Any,
    emulate: str | None,
) -> Any:
    """`ws.ops.run`, while Dynamo reads it."""
    operands, captured = lasting(operands, tensors_of(options))
    return call_by_name(_register(kind), as_literals(options), operands, captured, out, emulate)
