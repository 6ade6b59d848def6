"""A cooperative call is lowered only where its whole group is sure to arrive."""

import textwrap

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import CompileError

KERNEL = """
@T.prim_func
def kernel(A: T.Buffer((256,), "int32"), n: T.int32):
    T.device_entry()
    block = T.cta_id([1])
    t = T.thread_id([{threads}])
    warp, lane = T.warp_id(), T.lane_id([32])
    tile = T.alloc_shared((256,), "int32")
{body}
"""


def kernel_with(body, scope, threads=256, options=""):
    body = body.replace("CALL", f"Tx.{scope}.copy(tile, A{options})")
    return ws.from_source(KERNEL.format(threads=threads, body=textwrap.indent(body, "    ")))


def raw(result):
    source = f"__device__ int f(int x) {{ return {result}; }}"
    return f"T.cuda.func_call('f', n, source_code='{source}', return_type='int32')"


BROADCAST = "T.ptx['shfl.sync.idx.b32'](w, t // 32, 0, 31, 0xFFFFFFFF)"
SHUFFLE = "T.ptx['shfl.sync.up.b32'](d, p, n, 16, 0, 0xFFFFFFFF)"

WHOLE = [
    ("warp", "if warp == 3: CALL"),
    ("warp", "if warp != 3 or n > 0: CALL"),
    ("warp", "if t < 32: pass\nelse: CALL"),
    ("warp", "if A[warp] > 0: CALL"),
    ("warp", "if T.cuda.any_sync(0xFFFFFFFF, A[t] > 0): CALL"),
    ("warp", "first = T.cuda.__shfl_sync(0xFFFFFFFF, A[t], 0, 32)\nif first > 0: CALL"),
    ("warp", "for i in range(warp, n, 8): CALL"),
    ("wg", "copied = t // 128\nif copied == 1: CALL"),
    ("wg", "mine = T.cuda.__shfl_sync(0xFFFFFFFF, t // 32, 0, 32)\nif mine >= 4: CALL"),
    ("wg", "if warp >= 4: return 0\nCALL"),
    (
        "wg",
        "k = 0\nif t == 0: k += 1\nif warp >= 4:\n    while k < n:\n        CALL\n        k += 1",
    ),
    ("wg", "k: T.int32[2]\nTx.copy(k, A[0:2])\nif k[1] > 0: CALL"),
    ("wg", f"w: T.int32\n{BROADCAST}\nif w >= 4: CALL"),
    ("wg", "if T.cuda.mov_sreg(32, 'tid.x') < 128: CALL"),
    ("cta", f"if T.cuda.syncthreads_or({raw('x + 1')} > 0): CALL"),
    ("warp", "if (block * 256 + t) // 32 < n: CALL"),
    ("wg", "i = (n * 2 + block) * 256 + t\nif i >> 7 < n: CALL"),
    ("warp", "k = A[t]\nk = T.cuda.any_sync(0xFFFFFFFF, k > 0)\nif k: CALL"),
    ("warp", f"d: T.int32\n{SHUFFLE.replace('d, p', 'd')}\nif d > 0: CALL"),
    ("cta", "if block == 0 and A[0] > 0: CALL"),
    ("cta", "if lane == 0: A[t] = 0\nCALL"),
    ("cta", "for i in range(n):\n    if i == block: break\n    CALL"),
    ("thread", "if T.filter(lane, T.cuda.elect_sync()): CALL"),
]

SPLIT = [
    ("warp", "if lane < 16: CALL"),
    ("warp", "if lane < 16: pass\nelse: CALL"),
    ("warp", "if lane != 3: CALL"),
    ("warp", "if t % 2 == 0 or warp == 1: CALL"),
    ("warp", "if 16 <= t < 48: CALL"),
    ("warp", "if T.cuda.elect_sync(): CALL"),
    ("warp", "if A[t] > 0: CALL"),
    ("warp", "if t < n: CALL"),
    ("warp", "if lane < 16 or n > 0: CALL"),
    ("warp", "for i in range(lane): CALL"),
    ("warp", "if t >= n: return 0\nCALL"),
    ("warp", "for i in range(n):\n    CALL\n    if i == lane: break"),
    ("warp", "k = 0\nwhile k < n:\n    CALL\n    k += lane + 1"),
    ("warp", "k = 0\nif lane == 0: k = 1\nif k == 0: CALL"),
    ("warp", "k: T.int32\nT.ptx.ld.global_.s32(k, A.ptr_to([t]))\nif k == 0: CALL"),
    ("warp", "k: T.int32[1]\nTx.copy(k, A[t : t + 1])\nif k[0] > 0: CALL"),
    ("warp", f"if {raw('x + threadIdx.x')} > 0: CALL"),
    ("warp", f"if {raw('__popc(__ballot_sync(-1, x) & __activemask())')} > 0: CALL"),
    ("cta", f"if {raw('x + 1')} > 0: CALL"),
    ("warp", f"d: T.int32\np: T.uint32\n{SHUFFLE}\nif p != 0: CALL"),
    ("warp", "if (n * 16 + t) // 32 < n: CALL"),
    ("warp", "if (block * 256 + t) // 16 < n: CALL"),
    ("warp", "k = n\nif n > 0: k = A[t]\nif k: CALL"),
    ("warp", "k = n\nfor i in range(n):\n    if k: CALL\n    k = A[t]"),
    (
        "warp",
        "v: T.uint32\nT.ptx['vote.sync.ballot.b32'](v, lane > 3, T.uint32(0xFFFF) << T.uint32(lane & 16))\nif v > 16: CALL",
    ),
    (
        "warp",
        "a: T.int32[1]\nb: T.int32[1]\na[0], b[0] = 0, 0\nT.store(T.load('int32', a.data if n > 0 else b.data, 0), t)\nif a[0]: CALL",
    ),
    ("cta", "v: T.int32\nT.ptx['ld.volatile.global.s32'](v, A.data)\nif v: CALL"),
    ("wg", f"w: T.int32\n{BROADCAST}\nw += A[warp]\nif w >= 4: CALL"),
    ("wg", "if 2 <= warp < 6: CALL"),
    ("wg", "if A[warp] > 0: CALL"),
    ("cta", "if warp < 4: CALL"),
    ("cta", "if warp == 7: return 0\nCALL"),
]


@pytest.mark.parametrize("scope, body", WHOLE)
def test_guards_that_keep_the_group_whole(scope, body):
    assert ws.compile(kernel_with(body, scope)).explain().calls[-1].variant == "vec_auto"


@pytest.mark.parametrize("scope, body", SPLIT)
def test_guards_that_may_split_the_group(scope, body):
    with pytest.raises(CompileError, match=r"the guard on line \d+ (splits|may split)") as error:
        ws.compile(kernel_with(body, scope))
    assert f"Tx.{scope}.copy" in error.value.source_line


def test_the_author_may_vouch_for_data_but_not_against_the_ids():
    ws.compile(kernel_with("if A[t] > 0: CALL", "warp", options=", assume_uniform=True"))
    with pytest.raises(CompileError, match="line 9 splits"):
        ws.compile(kernel_with("if lane < 16: CALL", "warp", options=", assume_uniform=True"))


def test_a_cta_must_split_into_the_groups_that_reach_the_call():
    ws.compile(kernel_with("if warp < 4: CALL", "wg", threads=160))
    with pytest.raises(CompileError, match="160 threads does not split into whole warpgroups"):
        ws.compile(kernel_with("CALL", "wg", threads=160))
    with pytest.raises(CompileError, match="to be a constant"):
        ws.compile(kernel_with("CALL", "cta", threads="n"))


def test_each_group_counts_its_threads_from_zero(device):
    body = "if warp >= 4: CALL\nT.cuda.cta_sync()\nif warp == 1: Tx.warp.copy(A[0:128], tile[128:])"
    a = np.arange(256, dtype="int32")
    device.run(kernel_with(body, "wg"), a, 0)
    np.testing.assert_array_equal(a, np.tile(np.arange(128, 256), 2))


@pytest.mark.parametrize(
    "call",
    [
        "Tx.cta.fill(A[t % 4 * 64 : t % 4 * 64 + 64], 1)",
        "Tx.cta.copy(tile[:64], A.view(4, 64).sub[warp % 4])",
        "Tx.warp.zero(tile[A[t] : A[t] + 32])",
        "Tx.wg.store(A.view(4, 64)[warp % 4, :], 1)",
    ],
)
def test_a_group_may_not_name_different_regions(call):
    """Each thread would do only its own share of its own region."""
    with pytest.raises(CompileError, match="may name different ones"):
        ws.compile(kernel_with(call, "cta"), arch="sm_90a")


def test_each_group_may_name_a_region_of_its_own():
    a = np.zeros(256, "int32")
    ws.compile(kernel_with("Tx.warp.fill(A.view(8, 32)[warp, :], warp)", "warp")).emulate(a, 0)
    np.testing.assert_array_equal(a, np.arange(256) // 32)
