"""Arithmetic that is written above a wgmma wait stays above it in the machine code."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import warpsmith as ws
from warpsmith import T, Tx
from warpsmith.layout import wgmma_fragment_layout

TILE = T.Buffer((64, 64), "float16")
ACC = wgmma_fragment_layout("D", (64, 64), "float32")


@T.jit
def attend(
    Q: TILE,
    K: TILE,
    O: T.Buffer((64, 64), "float32"),
    trips: T.int32,
    *,
    overlaps: T.constexpr = True,
    movable: T.constexpr = False,
):
    """O = (trips - 1) * exp2(Q @ K.T) @ K.T, with each exp2 beside the previous product."""
    T.device_entry()
    T.launch_options(movable_wgmma_waits=movable)
    T.thread_id([128])
    pool = T.SMEMPool()
    Qs, Ks = pool.alloc_mma(Q.shape), pool.alloc_mma(K.shape)
    pool.commit()
    Tx.cta.copy(Qs, Q)
    Tx.cta.copy(Ks, K)
    T.ptx["fence.proxy.async.shared::cta"]()
    T.cuda.cta_sync()
    S = T.alloc_local((64, 64), "float32", layout=ACC)
    acc = T.alloc_local((64, 64), "float32", layout=ACC)
    P = T.alloc_local((64, 64), "float16", layout=wgmma_fragment_layout("A", (64, 64)))
    Tx.wg.zero(acc)
    Tx.wg.zero(P)
    for _ in range(trips, unroll=False):
        Tx.wg.gemm_async(S, Qs, Ks)
        T.wgmma_commit()
        Tx.wg.gemm_async(acc, P, Ks, accum=True)
        T.wgmma_commit()
        T.wgmma_wait(int(overlaps))
        Tx.wg.exp2(S)
        if overlaps:
            T.wgmma_wait()
        Tx.wg.cast(P, S)
    Tx.wg.copy(O, acc)


def test_the_result_is_right(device):
    q, k = (np.random.default_rng(0).random((2, 64, 64)) / 4).astype("float16")
    out = np.zeros((64, 64), "float32")
    device.run(attend.specialize(), q, k, out, 3, arch="sm_90a")
    q, k = q.astype("float64"), k.astype("float64")
    assert_allclose(out, 2 * np.exp2(q @ k.T) @ k.T, rtol=1e-3)


def test_every_exponential_stays_between_the_waits():
    exe = ws.compile(attend.specialize(), "sm_90a")
    try:
        sass = exe.sass
    except ws.DeviceError as error:
        pytest.skip(str(error))
    order = re.findall(r"WARPGROUP.DEPBAR|MUFU.EX2", sass)
    assert order == ["WARPGROUP.DEPBAR", *["MUFU.EX2"] * 32, "WARPGROUP.DEPBAR"]
    assert not exe.resources.warnings


@pytest.mark.parametrize(
    "constants, pins", [({}, 1), ({"overlaps": False}, 0), ({"movable": True}, 0)]
)
def test_only_a_wait_below_arithmetic_is_pinned(constants, pins):
    assert ws.compile(attend.specialize(**constants), "sm_90a").ptx.count("pmevent") == pins


@T.prim_func
def alternate(Q: TILE, K: TILE, O: T.Buffer((64, 64), "float32"), trips: T.int32):
    """O = (trips + 1) * abs(Q @ K.T) @ K.T, where both MMAs take A from registers, one after the other."""
    T.device_entry()
    T.thread_id([128])
    pool = T.SMEMPool()
    Qs, Ks = pool.alloc_mma(Q.shape), pool.alloc_mma(K.shape)
    pool.commit()
    Tx.cta.copy(Qs, Q)
    Tx.cta.copy(Ks, K)
    T.ptx["fence.proxy.async.shared::cta"]()
    T.cuda.cta_sync()
    S, acc = [T.alloc_local((64, 64), "float32", layout=ACC) for _ in range(2)]
    held, P = [T.alloc_cast_frag(S, "float16") for _ in range(2)]
    Tx.wg.copy(held, Qs)
    Tx.wg.zero(acc)
    for trip in range(trips, unroll=False):
        Tx.wg.gemm_async(S, held, Ks)
        T.wgmma_commit()
        T.wgmma_wait()
        Tx.wg.map(P, abs, S)
        if trip == 1:
            Tx.wg.add(acc, acc, acc)
        Tx.wg.gemm_async(acc, P, Ks, accum=True)
        T.wgmma_commit()
        T.wgmma_wait()
    Tx.wg.copy(O, acc)


def test_an_operand_that_a_loop_only_reads_keeps_its_registers(device):
    q, k = np.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype("float16")
    out = np.zeros((64, 64), "float32")
    exe = device.run(alternate, q, k, out, 3, arch="sm_90a")
    assert_allclose(out, 4 * abs(q.astype("float64") @ k.T) @ k.T)
    assert exe.ptx.count("prmt.b32") == 4 and not exe.resources.warnings
    registers = re.findall(r"HGMMA\S+ R\d+, (R\d+)", exe.sass)
    assert len(set(registers)) == len(registers) == 8
