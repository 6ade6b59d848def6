"""Runs an operator on DTensors: on each dimension of the mesh, by the split that moves least."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from warpsmith.errors import ArgumentError
from warpsmith.ops.op import Op, Split
from warpsmith.ops.pytorch.operators import spec_of


def call(
    op: Op[Any], compute: Callable[..., Any], operands: Sequence[Any], captured: Sequence[Any]
) -> list[Any]:
    """The outputs, as DTensors. `compute(operands, captured)` is a rank's own call."""
    named = dict(zip((each.name for each in op.operands), operands, strict=True))
    sharded = {name: x for name, x in named.items() if isinstance(x, DTensor)}
    mesh = next(iter(sharded.values())).device_mesh
    for name, x in named.items():
        if isinstance(x, torch.Tensor) and getattr(x, "device_mesh", None) != mesh:
            raise ArgumentError(
                f"{op.name}: '{name}' must be a DTensor on the mesh of the other operands"
            )
    specs = list(map(spec_of, operands))
    candidates = list(op.splits(*specs))
    chosen: list[Split | None] = []
    for axis in range(mesh.ndim):
        possible = [x for x in candidates if _cuts_alike(x, sharded, chosen, mesh.shape)]
        chosen.append(min([None, *possible], key=lambda split: _cost(split, sharded, axis)))
    shards = [_shard(name, x, chosen) if name in sharded else x for name, x in named.items()]
    outputs = compute(shards, [x.full_tensor() if isinstance(x, DTensor) else x for x in captured])
    return [
        _Joined.apply(output, mesh, [_placement(split, k) for split in chosen], spec.shape)
        for k, (output, spec) in enumerate(zip(outputs, op.infer(*specs), strict=True))
    ]


def _cuts_alike(
    split: Split, sharded: dict[str, Any], earlier: Sequence[Split | None], sizes: Sequence[int]
) -> bool:
    """Extents that differ, as those of heads and of key heads do, must all divide evenly."""
    ranks = math.prod(n for each, n in zip([*earlier, split], sizes, strict=False) if each == split)
    dims = {name: dim for name, dim in split.operands.items() if name in sharded}
    extents = [sharded[name].shape[dim] for name, dim in dims.items() if dim is not None]
    return all(n == extents[0] for n in extents) or all(n % ranks == 0 for n in extents)


def _target(split: Split | None, name: str, rank: int) -> Any:
    dim = None if split is None else split.operands.get(name)
    return Replicate() if dim is None else Shard(dim % rank)


def _cost(split: Split | None, sharded: dict[str, Any], axis: int) -> Any:
    """The bytes that the ranks exchange. To cut what each has whole costs nothing."""
    return sum(
        x.numel() * x.element_size()
        for name, x in sharded.items()
        if x.placements[axis] not in (Replicate(), _target(split, name, x.ndim))
    )


def _shard(name: str, x: Any, chosen: Sequence[Split | None]) -> Any:
    """This rank's part. Where it has all of `x` but only part of the work, gradients add up."""
    mesh, targets = x.device_mesh, [_target(split, name, x.ndim) for split in chosen]
    gradient = [
        Partial() if split is not None and target == Replicate() else target
        for split, target in zip(chosen, targets, strict=True)
    ]
    local = x.redistribute(mesh, targets).to_local(grad_placements=gradient)
    for split, ranks in zip(chosen, mesh.shape, strict=True):
        if split is not None and split.operands.get(name, 0) is None:
            local = local / ranks
    return local


def _placement(split: Split | None, output: int) -> Any:
    if split is None:
        return Replicate()
    return Partial() if split.outputs[output] is None else Shard(split.outputs[output])


class _Joined(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """`DTensor.from_local`, where each term of a sum gets the whole gradient of that sum."""

    @staticmethod
    def forward(ctx: Any, local: Any, mesh: Any, placements: Any, shape: Any) -> Any:
        ctx.placements = [Replicate() if each.is_partial() else each for each in placements]
        ctx.set_materialize_grads(False)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return DTensor.from_local(local, mesh, placements, shape=torch.Size(shape), stride=strides)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        local = None if grad is None else grad.redistribute(placements=ctx.placements).to_local()
        return local, None, None, None
