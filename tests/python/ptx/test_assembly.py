"""Forms at the edges of their entries assemble on their lowest target."""

import pytest

import warpsmith as ws
from warpsmith import T


@pytest.mark.parametrize(
    "opcode, count",
    [
        ("cp.async.wait_group", 8),
        ("cp.async.wait_group", 255),
        ("cp.async.bulk.wait_group", 255),
        ("cp.async.bulk.wait_group.read", -1),
    ],
)
def test_wait_group_takes_any_constant(opcode, count):
    @T.prim_func
    def kernel():
        T.thread_id([1])
        T.ptx[opcode](count)

    assert f"{opcode} {count};" in ws.compile(kernel, arch="sm_90").ptx


@pytest.mark.skipif(ws.nvrtc.version() < (13, 4), reason="needs PTX 9.4")
@pytest.mark.parametrize(
    "modifiers, arch",
    [
        ("mxf4.block_scale.block32", "sm_100f"),
        ("mxf4nvf4.block_scale.block16.collector::a::fill", "sm_100f"),
        ("mxf4nvf4.block_scale.block16.collector::a::discard.collector::b::fill", "sm_107f"),
        ("mxf8f6f4.block_scale.collector::a::discard", "sm_107a"),
    ],
)
def test_block_scaled_products_take_collectors(modifiers, arch):
    opcode = f"tcgen05.mma.cta_group::1.kind::{modifiers}"

    @T.prim_func
    def kernel(tmem: T.uint32, descriptor: T.uint64, shape: T.uint32):
        T.thread_id([1])
        T.ptx[opcode](tmem, descriptor, descriptor, shape, tmem, tmem, True)

    assert opcode in ws.compile(kernel, arch=arch).ptx
