import re

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.lang import (
    MBarrier,
    PingPongBarrier,
    Pipeline,
    PipelineState,
    TCGen05Bar,
    TMABar,
    WarpgroupRole,
    WarpRole,
)


def around(body, arch="sm_100a"):
    """Compiles `body(pool, thread, rank)` for a cluster of two CTAs of 32 threads."""

    @T.prim_func
    def kernel():
        T.device_entry()
        rank = T.cta_id_in_cluster([2])
        T.cta_id([2])
        thread = T.thread_id([32])
        pool = T.SMEMPool()
        body(pool, thread, rank)
        pool.commit()

    return ws.compile(kernel, arch=arch)


@pytest.mark.parametrize("depth", [1, 3])
def test_a_pipeline_carries_values_between_warps(depth):
    @T.prim_func
    def relay(a: T.Buffer((10, 32), "int32"), out: T.Buffer((10, 32), "int32")):
        T.device_entry()
        warp = T.warp_id([2])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        stages = pool.alloc((depth, 32), "int32")
        pipe = Pipeline(
            pool,
            depth,
            full="mbar",
            empty="mbar",
            init_full=32,
            init_empty=32,
            empty_phase_offset=1,
        )
        pool.commit()
        T.cuda.cta_sync()
        state = PipelineState(depth, 0)
        for step in range(10):
            with WarpRole(warp, 0):
                pipe.empty.wait(state.stage, state.phase)
                stages[state.stage, lane] = a[step, lane]
                pipe.full.arrive(state.stage)
            with WarpRole(warp, 1):
                pipe.full.wait(state.stage, state.phase)
                out[step, lane] = stages[state.stage, 31 - lane]
                pipe.empty.arrive(state.stage)
            state.advance()

    a = np.arange(320, dtype="int32").reshape(10, 32)
    out = np.zeros_like(a)
    ws.compile(relay, arch="sm_90a").emulate(a, out)
    np.testing.assert_array_equal(out, a[:, ::-1])


@pytest.mark.parametrize("route", ["local", "remote", "view"])
@pytest.mark.parametrize("awaited, deadlocks", [(6, False), (7, True)])
def test_an_arrival_keeps_its_predicate_and_count(route, awaited, deadlocks):
    @T.inline
    def body(pool, thread, rank):
        bar = MBarrier(pool, 2)
        bar.init(awaited)
        T.ptx.fence.mbarrier_init.release.cluster()
        T.cuda.cluster_sync()
        target = bar.remote_view(1 - rank) if route == "view" else bar
        target.arrive(1, remote=1 - rank if route == "remote" else None, pred=thread < 2, count=3)
        bar.wait(1, 0)
        T.cuda.cluster_sync()

    exe = around(body, "sm_90a")
    if deadlocks:
        with pytest.raises(ws.EmulationError, match="deadlock"):
            exe.emulate()
    else:
        exe.emulate()


def test_expected_bytes_are_predicated_too():
    ptx = around(lambda pool, thread, _: TMABar(pool, 1).arrive(0, 256, pred=thread == 0)).ptx
    assert re.search(r"@\S+ mbarrier\.arrive\.expect_tx\.shared\.b64", ptx)


@pytest.mark.parametrize(
    "cta_group, mask, multicast", [(1, None, False), (1, 1, False), (2, 3, True), (2, "rank", True)]
)
def test_a_commit_takes_its_predicate_without_a_branch(cta_group, mask, multicast):
    def body(pool, thread, rank):
        TCGen05Bar(pool, 1).arrive(
            0, cta_group, rank + 1 if mask == "rank" else mask, pred=T.ptx.elect_sync()
        )

    ptx = around(body).ptx
    (commit,) = re.findall(rf"@\S+ tcgen05\.commit\.cta_group::{cta_group}\S+", ptx)
    assert ("multicast" in commit) == multicast
    assert " bra" not in ptx


@pytest.mark.parametrize(
    "body, message",
    [
        (lambda pool, *_: MBarrier(pool, 2).wait(2, 0), "stages 0 to 1, not 2"),
        (lambda pool, *_: MBarrier(pool, 1).init(0), "count must be at least 1"),
        (lambda pool, *_: MBarrier(pool, 1).remote_view(0).wait(0, 0), "cannot be waited for"),
        (lambda pool, *_: TMABar(pool, 1).arrive(0, 1 << 20), "tx_count is at most 1048575"),
        (lambda pool, *_: TCGen05Bar(pool, 1).arrive(0, cta_group=3), "1 or 2, not 3"),
        (lambda pool, *_: Pipeline(pool, 2, full="TMA", empty="mbar"), "not 'TMA'"),
        (lambda pool, thread, _: MBarrier(pool, thread), "depth must be a constant"),
    ],
)
def test_misuse_is_refused_at_the_users_line(body, message):
    with pytest.raises(ws.CompileError, match=message) as error:
        around(body)
    assert error.value.file == __file__


def test_a_role_may_cover_a_range_and_change_its_registers():
    @T.prim_func
    def roles(out: T.Buffer((3,), "int32")):
        T.device_entry()
        group = T.warpgroup_id([3])
        thread = T.thread_id_in_wg([128])
        with WarpgroupRole(group, 0, regs=40):
            T.cuda.atomic_add(out.ptr_to([group]), 1)
        with WarpgroupRole(group, (1, 3), regs=232, increase=True):
            T.cuda.atomic_add(out.ptr_to([group]), 2)

    exe, out = ws.compile(roles, arch="sm_90a"), np.zeros(3, "int32")
    exe.emulate(out)
    assert out.tolist() == [128, 256, 256]
    assert re.findall(r"setmaxnreg\.(\w+)\S+ (\d+)", exe.ptx) in (
        [("dec", "40"), ("inc", "232")],
        [("inc", "232"), ("dec", "40")],
    )


def test_warpgroups_pass_a_ping_pong_barrier_in_rotation():
    @T.prim_func
    def take_turns(log: T.Buffer((13,), "int32")):
        T.device_entry()
        warpgroup, thread = T.warpgroup_id([3]), T.thread_id_in_wg([128])
        barrier = PingPongBarrier(warpgroup, 3)
        barrier.init()
        for _ in range(4):
            barrier.wait()
            if thread == 0:
                log[0] += 1
                log[log[0]] = warpgroup
            barrier.arrive()
        barrier.drain()

    log = np.zeros(13, "int32")
    ws.compile(take_turns, arch="sm_90a").emulate(log, check="strict")
    assert log.tolist() == [12] + [0, 1, 2] * 4
