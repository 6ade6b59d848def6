"""The way from a function of the library to its operator."""

from __future__ import annotations

import sys
from typing import Any

from warpsmith.ops.functions.traced import tensors_of
from warpsmith.ops.op import Op
from warpsmith.ops.runner import runner_for


def run(
    kind: type[Op[Any]],
    options: tuple[Any, ...],
    *operands: Any,
    out: Any = None,
    emulate: str | None = None,
) -> Any:
    """Calls the operator `kind(*options)` as a `Runner` does, with one runner for equal options.

    Given torch tensors, it goes through a registered operator whenever PyTorch could tell.
    """
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        from warpsmith.ops.pytorch import dynamo

        return dynamo.call(kind, options, operands, out, emulate)
    runner = runner_for(kind, options)
    captured = tensors_of(options) if runner.reads_tensors else ()
    if torch is not None and _needs_dispatcher(torch, kind, (*operands, out, *captured)):
        from warpsmith.ops.pytorch import calls

        return calls.call(kind, options, operands, out, emulate)
    return runner.call(operands, out, emulate, captured)


def _needs_dispatcher(torch: Any, op: type[Op[Any]], arguments: tuple[Any, ...]) -> bool:
    """PyTorch's dispatcher costs more than a whole launch, so a plain call goes around it."""
    tensor, state = torch.Tensor, torch._C
    if not isinstance(arguments[0], tensor):
        return False
    for x in arguments:
        kind = type(x)
        if kind is tensor or (x is not None and kind is torch.nn.Parameter):
            if x.requires_grad and state.is_grad_enabled():
                return True
        elif x is not None and kind is not float and isinstance(x, tensor):
            return True
    if state._is_any_autocast_enabled():
        dtype = torch.get_autocast_dtype("cuda" if arguments[0].is_cuda else "cpu")
        for operand, x in zip(op.operands, arguments, strict=False):
            if operand.autocast and getattr(x, "dtype", dtype) != dtype:
                return True
    return bool(state._len_torch_dispatch_stack() or state._is_tracing() or arguments[0].is_meta)
