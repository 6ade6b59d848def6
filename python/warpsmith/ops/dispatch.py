"""The way from a function of the library to its operator."""

from __future__ import annotations

import sys
from typing import Any

from warpsmith._core.runtime import repeat_call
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
    if torch is None or not isinstance(operands[0], torch.Tensor):
        return runner.call(operands, out, emulate, captured)
    # PyTorch's dispatcher costs more than a whole launch, so a plain call goes around it.
    if not _is_observed(torch, kind, operands):
        if (
            emulate is None
            and (made := repeat_call(runner.calls, operands, out, captured)) is not None
        ):
            return made
        moves = operands[0].is_cuda and any(getattr(x, "is_cpu", False) for x in captured)
        if not moves and all(_is_plain(torch, x) for x in (*operands, out, *captured)):
            return runner.call(operands, out, emulate, captured)
    from warpsmith.ops.pytorch import calls

    return calls.call(kind, options, operands, out, emulate)


def _is_observed(torch: Any, kind: type[Op[Any]], operands: tuple[Any, ...]) -> bool:
    """Whether a mode or a tracer must see the call, or autocast must change it."""
    state = torch._C
    if state._is_any_autocast_enabled():
        dtype = torch.get_autocast_dtype("cuda" if operands[0].is_cuda else "cpu")
        for operand, x in zip(kind.operands, operands, strict=True):
            if x is not None and operand.autocast and getattr(x, "dtype", dtype) != dtype:
                return True
    return bool(state._len_torch_dispatch_stack() or state._is_tracing())


def _is_plain(torch: Any, x: Any) -> bool:
    if type(x) is torch.Tensor or type(x) is torch.nn.Parameter:
        return not (x.is_meta or (x.requires_grad and torch.is_grad_enabled()))
    return not isinstance(x, torch.Tensor)
