"""One of two gloo ranks, which test_torch_distributed.py starts. It prints each case that holds."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import warpsmith as ws
from warpsmith import kernels

sys.path.append(str(Path(__file__).parent))
from transformer import Block, assert_near, assert_same_gradients, reference_gradients

R = Replicate()


def check_rule(mesh, function, tensors, placements, expected):
    """The sharded call has this placement, and the result and gradients of the whole call."""
    tensors = [x.bfloat16().requires_grad_() for x in tensors]
    sharded = [distribute_tensor(x, mesh, [p]) for x, p in zip(tensors, placements, strict=True)]
    wanted, got = function(*tensors), function(*sharded)
    assert got.placements == (expected,), got.placements
    assert_near(got.full_tensor(), wanted)
    grad = torch.randn_like(wanted)
    grads = torch.autograd.grad(got.full_tensor(), sharded, grad)
    for ours, whole in zip(grads, torch.autograd.grad(wanted, tensors, grad), strict=True):
        assert_near(ours.full_tensor(), whole)


def rules(mesh):
    a, w, bias = torch.randn(48, 64), torch.randn(64, 64), torch.randn(64)

    def linear(a, w, bias):
        return kernels.matmul(a, w.T, bias=bias)

    def ramp(a, w):
        return kernels.matmul(a, w.T, epilogue=lambda x, i, j: x * j)

    check_rule(mesh, linear, (a[:47], w, bias), (Shard(0), R, R), Shard(0))
    check_rule(mesh, linear, (a, w, bias), (R, Shard(0), Shard(0)), Shard(1))
    check_rule(mesh, linear, (a, w, bias), (Shard(1), Shard(1), R), Partial())
    check_rule(mesh, ramp, (a, w), (R, Shard(0)), R)
    check_rule(mesh, kernels.rms_norm, (a, bias), (Shard(0), R), Shard(0))
    check_rule(mesh, kernels.softmax, (a,), (Shard(1),), R)
    check_rule(mesh, kernels.transpose, (a,), (Shard(1),), Shard(0))

    def experts(a, w):
        ends = torch.tensor([20, 48], dtype=torch.int32)
        ends = distribute_tensor(ends, mesh, [R]) if isinstance(a, DTensor) else ends
        return kernels.grouped_matmul(a, w, ends)

    check_rule(mesh, experts, (a, torch.randn(2, 64, 64)), (R, Shard(2)), Shard(1))
    check_rule(mesh, experts, (a, torch.randn(2, 64, 64)), (Shard(1), Shard(1)), Partial())

    def attention(q, k, v):
        return kernels.attention(q, k, v, causal=True)

    q, (k, v) = torch.randn(2, 4, 16, 64), torch.randn(2, 2, 2, 16, 64)
    check_rule(mesh, attention, (q, k, v), [Shard(1)] * 3, Shard(1))
    check_rule(mesh, attention, (q, k, v), [Shard(0), R, R], Shard(0))
    check_rule(mesh, attention, (q, k[:, :1], v[:, :1]), [Shard(1), R, R], Shard(1))
    # Three heads of keys cannot be shared evenly.
    q, (k, v) = torch.randn(2, 6, 16, 64), torch.randn(2, 2, 3, 16, 64)
    check_rule(mesh, attention, (q, k, v), [Shard(1), R, R], R)


def compiled(mesh):
    def layers(x, up, down):
        return kernels.matmul(kernels.matmul(x, up.T), down.T)

    layers = torch.compile(layers, fullgraph=True, backend="aot_eager")
    tensors = torch.randn(48, 64), torch.randn(128, 64), torch.randn(64, 128)
    check_rule(mesh, layers, tensors, (R, Shard(0), Shard(1)), Partial())


def fsdp(mesh):
    block, x = Block(), torch.randn(2, 16, 128)
    expected = reference_gradients(block, x)
    fully_shard(block, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    block(x[dist.get_rank()][None]).backward()
    assert_same_gradients(block, expected)


def tensor_parallel(mesh):
    block, x = Block().bfloat16(), torch.randn(2, 16, 128).bfloat16()
    expected = reference_gradients(block, x)
    plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
    parallelize_module(block, mesh, {**plan, "o": RowwiseParallel(), "down": RowwiseParallel()})
    block(x).backward()
    assert_same_gradients(block, expected)


if __name__ == "__main__":
    rank, store = int(sys.argv[1]), sys.argv[2]
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2,))
    with ws.emulating("sm_90a", check=False):
        for case in rules, compiled, fsdp, tensor_parallel:
            case(mesh)
            print(case.__name__, flush=True)
    dist.destroy_process_group()
