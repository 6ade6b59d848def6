"""A frame for instructions that a whole block runs on shared and global memory.

The frame fills shared memory and each thread's registers `%x0`, `%x1`, ... from the arguments, runs
a body, and writes both back. The body may use:

    %tile, %memory   the shared tile (1024-byte aligned) and a global array
    %map             the address of the tensor map over that array
    %barrier         an mbarrier that expects one arrival
    %thread, %rank   which thread of the block, and which block of the cluster
    %first           true in thread 0
    %t0-3, %w0-19, %p   32-bit, 64-bit and predicate scratch
"""

import numpy as np

from .probe import HEADER, Launch, Probe

TILE_BYTES = 32768

WAIT = "{ WAIT: mbarrier.try_wait.parity.shared.b64 %p, [%barrier], 0; @!%p bra WAIT; }"


def x(first, count):
    """A vector of the frame's registers."""
    return "{" + ", ".join(f"%x{i}" for i in range(first, first + count)) + "}"


def frame(body, blocks, threads, registers, tile_bytes, has_map):
    def for_tile(label, statements):
        return f"""
mul.lo.u32 %t0, %thread, 16;
{label}:
add.u32 %t1, %tile, %t0;
mad.wide.u32 %w0, %t0, 1, %tiles;
{statements}
add.u32 %t0, %t0, {threads * 16};
setp.lt.u32 %p, %t0, {tile_bytes};
@%p bra {label};"""

    tensor_map = ", .param .align 64 .b8 map[128]" if has_map else ""
    fill = "ld.global.v2.b64 {%w1, %w2}, [%w0]; st.shared.v2.b64 [%t1], {%w1, %w2};"
    dump = "ld.shared.v2.b64 {%w1, %w2}, [%t1]; st.global.v2.b64 [%w0], {%w1, %w2};"
    return f"""{HEADER}
.visible .entry probe(.param .u64 saved, .param .u64 tiles, .param .u64 memory{tensor_map})
.reqnctapercluster {blocks} {{
.shared .align 1024 .b8 tile[{tile_bytes}];
.shared .align 8 .b64 barrier;
.reg .pred %p, %first;
.reg .b32 %x<{registers}>, %t<4>, %thread, %rank, %tile, %barrier;
.reg .b64 %w<20>, %saved, %tiles, %memory, %map;
mov.u32 %thread, %tid.x;
mov.u32 %rank, %cluster_ctarank;
mov.u32 %tile, tile;
mov.u32 %barrier, barrier;
{"mov.u64 %map, map; cvta.param.u64 %map, %map;" if has_map else ""}
ld.param.u64 %saved, [saved];
ld.param.u64 %tiles, [tiles];
ld.param.u64 %memory, [memory];
mad.lo.u32 %t0, %rank, {threads}, %thread;
mad.wide.u32 %saved, %t0, {registers * 4}, %saved;
mad.wide.u32 %tiles, %rank, {tile_bytes}, %tiles;
{" ".join(f"ld.global.b32 %x{i}, [%saved+{4 * i}];" for i in range(registers))}
{for_tile("FILL", fill)}
setp.eq.u32 %first, %thread, 0;
@%first mbarrier.init.shared.b64 [%barrier], 1;
fence.proxy.async;
barrier.cluster.arrive; barrier.cluster.wait;
{body}
barrier.cluster.arrive; barrier.cluster.wait;
{" ".join(f"st.global.b32 [%saved+{4 * i}], %x{i};" for i in range(registers))}
{for_tile("DUMP", dump)}
ret;
}}"""


def block_probe(name, body, registers, tile, memory=None, tensor=None, bound=None):
    """`registers` is (blocks, threads, count) and `tile` holds as many equal parts as blocks.

    An answer with a `bound` is the registers alone; any other is all three arrays.
    """
    blocks, threads, count = registers.shape

    def launch():
        arrays = [registers, tile, np.zeros(16, np.uint8) if memory is None else memory]
        ptx = frame(body, blocks, threads, count, tile.nbytes // blocks, tensor is not None)
        return Launch(ptx, [array.copy() for array in arrays], blocks, threads, blocks, tensor)

    def answers(arrays):
        parts = arrays[:1] if bound else arrays
        return {name: np.concatenate([part.reshape(-1).view(np.uint32) for part in parts])}

    return Probe(name, launch, answers, {name: bound} if bound else {})
