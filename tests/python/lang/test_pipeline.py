"""Stages that are acquired and released by scope."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpsmith as ws
from warpsmith import T, Tx
from warpsmith.lang import Pipeline
from warpsmith.layout import wgmma_fragment_layout

STEPS = 7


@T.jit
def relay(
    A: T.Buffer((STEPS, 64), "int32"),
    B: T.Buffer((STEPS, 64), "int32"),
    *,
    depth: T.constexpr = 2,
    scope: T.constexpr = "warp",
    offset: T.constexpr = 0,
    fence: T.constexpr = None,
):
    """Reverses each row. Odd rows arrive in two copies, and even ones in one."""
    T.device_entry()
    warp, lane = T.warp_id([3]), T.lane_id([32])
    pool = T.SMEMPool()
    rows = pool.alloc((depth, 64), "int32", align=128)
    arrivals = T.meta_var(2 if scope == "warp" else 64)
    pipe = Pipeline(
        pool, depth, full="tma", empty="mbar", init_empty=arrivals, empty_phase_offset=offset
    )
    pool.commit()
    T.ptx["fence.mbarrier_init.release.cluster"]()
    T.cuda.cta_sync()
    if warp < 2:
        consumer = pipe.consumer(scope, fence=fence)
        i = warp * 32 + lane
        for step in range(STEPS):
            value: T.int32
            with consumer.acquire() as stage:
                value = rows[stage.index, 63 - i]
            B[step, i] = value
    elif lane == 0:
        producer = pipe.producer()
        for step in range(STEPS):
            with producer.acquire() as stage:
                if step % 2 == 0:
                    stage.copy(rows[stage.index, :], A[step, :])
                else:
                    for start in range(0, 64, 32):
                        part = slice(start, start + 32)
                        stage.copy(rows[stage.index, part], A[step, part])


def rows_to_relay():
    a = np.arange(STEPS * 64, dtype="int32").reshape(STEPS, 64)
    return a, np.zeros_like(a)


@pytest.mark.parametrize("depth, scope, offset", [(1, "warp", 0), (3, "warp", 1), (2, "thread", 0)])
def test_a_stage_counts_the_bytes_of_the_copies_that_ran(device, depth, scope, offset):
    kernel = ws.compile(relay.specialize(depth=depth, scope=scope, offset=offset), "sm_90a")
    for seed in range(3):
        a, b = rows_to_relay()
        device.run(kernel, a, b, seed=seed, check="strict")
        assert_array_equal(b, a[:, ::-1])


def test_the_release_needs_its_fence():
    with pytest.raises(ws.EmulationError, match=r"fence\.proxy\.async"):
        ws.compile(relay.specialize(fence=False), "sm_90a").emulate(*rows_to_relay())


@pytest.mark.parametrize("scope, arrivals", [("warp", 1), ("thread", 32)])
def test_two_ctas_fill_each_others_stages(device, scope, arrivals):
    @T.prim_func
    def kernel(A: T.Buffer((STEPS, 64), "int32"), B: T.Buffer((STEPS, 64), "int32")):
        T.device_entry()
        T.cta_id([2])
        rank, warp, lane = T.cta_id_in_cluster([2]), T.warp_id([2]), T.lane_id([32])
        pool = T.SMEMPool()
        rows = pool.alloc((2, 64), "int32", align=128)
        pipe = Pipeline(pool, 2, full="tma", empty="mbar", init_empty=arrivals, multicast_ctas=2)
        pool.commit()
        T.ptx["fence.mbarrier_init.release.cluster"]()
        T.cuda.cluster_sync()
        if warp == 0:
            consumer = pipe.consumer(scope)
            for step in range(STEPS):
                index = consumer.wait()
                B[step, 32 * rank + lane] = rows[index, 63 - 32 * rank - lane]
                T.ptx.fence.acq_rel.cluster()
                consumer.release(index)
        elif lane == 0:
            producer = pipe.producer()
            half = slice(32 * rank, 32 * rank + 32)
            for step in range(STEPS):
                with producer.acquire(tx_count=256) as stage:
                    T.ptx.fence.acq_rel.cluster()
                    stage.copy(rows[stage.index, half], A[step, half], cta_mask=0b11)
            producer.tail()

    a, b = rows_to_relay()
    device.run(kernel, a, b, arch="sm_90a", check="strict")
    assert_array_equal(b, a[:, ::-1])


def test_a_stage_is_full_when_the_cp_async_of_its_producer_has_landed(device):
    @T.prim_func
    def kernel(A: T.Buffer((STEPS, 64), "int32"), B: T.Buffer((STEPS, 64), "int32")):
        T.device_entry()
        warp, lane = T.warp_id([2]), T.lane_id([32])
        pool = T.SMEMPool()
        rows = pool.alloc((2, 64), "int32", align=16)
        pipe = Pipeline(pool, 2, full="mbar", empty="mbar", init_full=32)
        pool.commit()
        T.cuda.cta_sync()
        if warp == 0:
            consumer = pipe.consumer()
            for step in range(STEPS):
                with consumer.acquire() as stage:
                    for i in range(lane, 64, 32):
                        B[step, i] = rows[stage.index, 63 - i]
        else:
            producer = pipe.cp_async_producer()
            for step in range(STEPS):
                with producer.acquire() as stage:
                    Tx.warp.copy_async(rows[stage.index], A[step, :])

    a, b = rows_to_relay()
    device.run(kernel, a, b, arch="sm_90a", check="strict")
    assert_array_equal(b, a[:, ::-1])


@T.jit
def gemm(
    A: T.Buffer((2, 64, "k"), "float16"),
    B: T.Buffer((32, "k"), "float16"),
    C: T.Buffer((2, 64, 32), "float32"),
    *,
    tile_k: T.constexpr,
    full: T.constexpr = "tma",
    lag: T.constexpr = 1,
):
    T.device_entry()
    warp, lane = T.warp_id([5]), T.lane_id([32])
    pool = T.SMEMPool()
    As, Bs = pool.alloc_mma((2, 64, tile_k)), pool.alloc_mma((2, 32, tile_k))
    pipe = Pipeline(pool, 2, full=full, empty="mbar", init_empty=4)
    pool.commit()
    T.ptx["fence.mbarrier_init.release.cluster"]()
    T.cuda.cta_sync()
    k_tiles = A.shape[2] // tile_k
    if warp == 4:
        producer = pipe.producer("warp")
        for batch, k_tile in T.grid(2, k_tiles):
            columns = slice(k_tile * tile_k, k_tile * tile_k + tile_k)
            with producer.acquire() as stage:
                if full == "mbar":
                    Tx.warp.copy(As[stage.index], A[batch, :, columns])
                    Tx.warp.copy(Bs[stage.index], B[:, columns])
                elif lane == 5:
                    stage.copy(As[stage.index], A[batch, :, columns])
                    stage.copy(Bs[stage.index], B[:, columns])
    else:
        consumer = pipe.consumer(lag=lag, fence=False)
        layout = wgmma_fragment_layout("D", (64, 32), "float32")
        acc = T.alloc_local((64, 32), "float32", layout=layout)
        for batch in range(2):
            Tx.wg.zero(acc)
            for _ in range(k_tiles):
                with consumer.acquire() as stage:
                    Tx.wg.gemm_async(acc, As[stage.index], Bs[stage.index], accum=True)
                    T.wgmma_commit()
                    T.wgmma_wait(lag)
            T.wgmma_wait()
            consumer.release()
            Tx.wg.copy(C[batch], acc)


@pytest.mark.parametrize(
    "tile_k, full, lag",
    [(64, "tma", 1), (32, "tma", 0), (80, "tma", 1), (96, "tma", 1), (80, "mbar", 1)],
)
def test_mmas_read_stages_of_any_width(device, tile_k, full, lag):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (*s, 3 * tile_k)).astype("float16") for s in [(2, 64), (32,)])
    c = np.zeros((2, 64, 32), "float32")
    kernel = gemm.specialize(tile_k=tile_k, full=full, lag=lag)
    device.run(kernel, a, b, c, arch="sm_90a", check="strict")
    assert_array_equal(c, a.astype("float32") @ b.astype("float32").T)


def with_pipeline(body, depth=2, **kinds):
    @T.prim_func
    def kernel(A: T.Buffer((32,), "int32")):
        T.device_entry()
        T.thread_id([1])
        pool = T.SMEMPool()
        tile = pool.alloc((32,), "int32")
        body(Pipeline(pool, depth, **{"full": "tma", "empty": "mbar", **kinds}), tile, A)
        pool.commit()

    return kernel


@T.inline
def breaks(pipe, tile, A):
    for _ in range(4):
        with pipe.producer().acquire():
            if A[0] > 0:
                break


@T.inline
def continues(pipe, tile, A):
    for _ in range(4):
        with pipe.consumer().acquire():
            continue


@T.inline
def exits(pipe, tile, A):
    with pipe.consumer().acquire():
        for _ in range(4):
            T.thread_return()


@T.inline
def multicasts(pipe, tile, A):
    with pipe.producer().acquire() as stage:
        stage.copy(tile, A, cta_mask=3)


@T.inline
def copies_as_consumer(pipe, tile, A):
    with pipe.consumer().acquire() as stage:
        stage.copy(tile, A)


def copies_too_late(pipe, tile, A):
    with pipe.producer().acquire() as stage:
        pass
    stage.copy(tile, A)


@pytest.mark.parametrize(
    "body, options, message",
    [
        (breaks, {}, "this break would skip the release"),
        (continues, {}, "this continue would skip the release"),
        (exits, {}, "this return would skip the release"),
        (multicasts, {}, "takes no cta_mask="),
        (copies_as_consumer, {}, "only the producer"),
        (copies_too_late, {}, "only inside its `with` block"),
        (lambda pipe, *_: pipe.consumer(lag=1), {"depth": 1}, "holds two stages"),
        (lambda pipe, *_: pipe.consumer(lag=2), {"depth": 4}, "lag is 0 or 1"),
        (lambda pipe, *_: pipe.consumer("cta"), {}, "scope is"),
        (lambda pipe, *_: pipe.producer(), {"empty": "tcgen05"}, "no scoped stages"),
    ],
)
def test_misuse_is_refused_at_the_users_line(body, options, message):
    with pytest.raises(ws.CompileError, match=message) as error:
        with_pipeline(body, **options)
    assert error.value.span.file == __file__


def test_jumps_that_leave_no_stage_behind_are_allowed(device):
    @T.func
    def take(consumer, tile):
        with consumer.acquire():
            if tile[0] > 0:
                return tile[0]
        return -1

    @T.inline
    def body(pipe, tile, A):
        producer, consumer = pipe.producer(), pipe.consumer("thread")
        for step in range(4):
            with producer.acquire():
                for i in range(8):
                    tile[0] = i
                    if i == step:
                        break
            A[step] = take(consumer, tile)

    out = np.zeros(32, "int32")
    device.run(with_pipeline(body, 1, full="mbar"), out, arch="sm_90a")
    assert out[:4].tolist() == [-1, 1, 2, 3]
