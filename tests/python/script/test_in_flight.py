"""The registers of asynchronous instructions stay between their fence and their wait in the PTX."""

import re

import pytest

import warpsmith as ws
from warpsmith import T


def line_numbers(ptx, pattern):
    found = [number for number, line in enumerate(ptx.splitlines()) if re.search(pattern, line)]
    assert found
    return found


@pytest.mark.parametrize("trips", [1, 5])
def test_accumulators_are_touched_only_outside_the_fence_and_the_wait(trips):
    @T.prim_func
    def kernel(out: T.Buffer((128, 4), "float32"), descriptor: T.uint64, scale: T.float32):
        tx = T.thread_id([128])
        acc: T.f32[4]
        for k in T.unroll(4):
            acc[k] = out[tx, k] / scale
        for _ in T.serial(trips, unroll=False):
            T.ptx.wgmma.fence.sync.aligned()
            T.ptx.wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16(
                *[acc[k] for k in range(4)], descriptor, descriptor, True, 1, 1, 0, 0
            )
            T.ptx.wgmma.commit_group.sync.aligned()
        T.ptx.wgmma.wait_group.sync.aligned(0)
        for k in T.unroll(4):
            out[tx, k] = acc[k] * scale

    exe = ws.compile(kernel, arch="sm_90a")
    assert max(line_numbers(exe.ptx, r"\bdiv\.")) < min(line_numbers(exe.ptx, "wgmma.fence"))
    assert min(line_numbers(exe.ptx, r"\bmul\S*\.f32")) > max(
        line_numbers(exe.ptx, "wgmma.wait_group")
    )
    assert not exe.resources.warnings


def test_tensor_memory_loads_are_used_only_after_the_wait():
    @T.prim_func
    def kernel(out: T.Buffer((128,), "float32"), address: T.uint32):
        tx = T.thread_id([128])
        a: T.f32
        b: T.f32
        T.ptx["tcgen05.ld.sync.aligned.32x32b.x2.b32"](a, b, address)
        T.ptx["tcgen05.wait::ld.sync.aligned"]()
        out[tx] = a * b

    ptx = ws.compile(kernel, arch="sm_100a").ptx
    assert min(line_numbers(ptx, r"\bmul\S*\.f32")) > max(line_numbers(ptx, "tcgen05.wait::ld"))


def test_a_late_result_cannot_go_straight_to_memory():
    @T.prim_func
    def kernel(out: T.Buffer((1,), "uint32"), address: T.uint32):
        T.thread_id([128])
        T.ptx["tcgen05.ld.sync.aligned.32x32b.x1.b32"](out[0], address)

    with pytest.raises(ws.CompileError, match="must be a register"):
        ws.compile(kernel)
