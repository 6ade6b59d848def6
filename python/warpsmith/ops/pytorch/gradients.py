"""Puts a call in autograd's graph. A gradient that does not exist is refused."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from warpsmith._core.runtime import emulation, recording_backward
from warpsmith.errors import ArgumentError
from warpsmith.runtime.emulating import emulating


def missing(operator: str, name: str) -> ArgumentError:
    return ArgumentError(
        f"{operator}: '{name}' requires grad, but has no gradient here: call it under "
        "torch.no_grad() or in a torch.autograd.Function, or pass .detach()"
    )


def tracked(operator: str, names: Sequence[str], args: Sequence[Any]) -> list[str]:
    """The names of the arguments whose gradients autograd will ask for."""
    tensors = [
        (name, x) for name, x in zip(names, args, strict=True) if isinstance(x, torch.Tensor)
    ]
    for name, x in tensors if forward_ad._current_level >= 0 else ():
        if forward_ad.unpack_dual(x).tangent is not None:
            raise ArgumentError(
                f"{operator}: '{name}' requires grad in forward mode, which it lacks"
            )
    return [name for name, x in tensors if x.requires_grad] if torch.is_grad_enabled() else []


def below_autograd(overload: Any, keys: Any, args: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload.redispatch(keys & torch._C._after_autograd_keyset, *args)


@dataclasses.dataclass
class Rule:
    """How to differentiate a call.

    `backward(grads, outputs, inputs, needed)` gives a gradient for each of `names`, which are the
    first inputs. It gets None for the inputs that `unsaved` names, and likewise for "outputs".
    """

    operator: str
    names: Sequence[str]
    backward: Callable[..., Any]
    unsaved: Collection[str] = ()
    permuted_heads: bool = False  # Whether a 4-D gradient may come with its middle axes swapped.


class Recorded(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Tensors are kept by `save_for_backward` alone, where checkpointing can drop them."""

    @staticmethod
    def forward(ctx: Any, rule: Rule, compute: Callable[[], Any], *inputs: Any) -> Any:
        made = compute()
        outputs = (made,) if isinstance(made, torch.Tensor) else tuple(made)
        ctx.rule, ctx.count, ctx.emulation = rule, len(inputs), emulation.get()
        ctx.numbers = {k: x for k, x in enumerate(inputs) if not isinstance(x, torch.Tensor)}
        dropped = {k for k, name in enumerate(rule.names) if name in rule.unsaved}
        ctx.save_for_backward(
            *(None if k in ctx.numbers or k in dropped else x for k, x in enumerate(inputs)),
            *(None if "outputs" in rule.unsaved else x for x in outputs),
        )
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        rule, saved, needed = ctx.rule, ctx.saved_tensors, ctx.needs_input_grad[2:]
        if all(grad is None for grad in grads):
            return (None,) * (2 + ctx.count)
        inputs = [ctx.numbers.get(k, x) for k, x in enumerate(saved[: ctx.count])]
        grads = tuple(None if grad is None else _dense(grad, rule.permuted_heads) for grad in grads)
        # The backward pass of an emulated call is emulated, also after the block has ended.
        block = emulating(**ctx.emulation._asdict()) if ctx.emulation else contextlib.nullcontext()
        token = recording_backward.set(torch.is_grad_enabled())
        try:
            with block, torch._C._DisableAutocast():
                results = rule.backward(grads, saved[ctx.count :], inputs, needed)
        finally:
            recording_backward.reset(token)
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        if len(results) != len(rule.names):
            raise ArgumentError(
                f"{rule.operator}: backward must return a gradient or None for each of "
                f"{', '.join(rule.names)}, but returned {len(results)} values"
            )
        for name, result, is_needed in zip(rule.names, results, needed, strict=False):
            if is_needed and result is None:
                raise missing(rule.operator, name)
        results += [None] * (ctx.count - len(results))
        return (
            None,
            None,
            *(x if wanted else None for x, wanted in zip(results, needed, strict=True)),
        )


def _dense(grad: torch.Tensor, permuted_heads: bool) -> torch.Tensor:
    """A gradient may be any view, as that of a sum is. Attention's often has its heads permuted."""
    is_permuted = grad.ndim == 4 and grad.transpose(1, 2).is_contiguous()
    return grad if is_permuted and permuted_heads else grad.contiguous()
