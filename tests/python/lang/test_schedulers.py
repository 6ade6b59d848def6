import itertools

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.lang import (
    ClusterLaunchControlScheduler,
    ClusterPersistentScheduler2D,
    FastDivisor,
    FlashAttentionLinearScheduler,
    FlashAttentionLPTScheduler,
    GroupMajor3D,
    IndexedTripleTileScheduler,
    RasterOrder,
    RasterScheduler,
)


def visits(make, fields, ctas, *sizes):
    """The values of `fields` at each position, as the CTAs of a launch see them."""
    count = len(fields)

    @T.prim_func
    def walk(out: T.Buffer((256, count), "int32"), rows: T.int32, columns: T.int32):
        T.device_entry()
        cta = T.cta_id([ctas])
        T.thread_id([1])
        scheduler = make(rows, columns)
        scheduler.init(cta)
        while scheduler.valid():
            assert scheduler.linear_idx == cta + scheduler.tile_idx * ctas
            [
                T.store(out[scheduler.linear_idx, k], getattr(scheduler, fields[k]))
                for k in range(count)
            ]
            scheduler.next_tile()

    out = np.full((256, count), -1, "int32")
    ws.compile(walk, arch="sm_90a").emulate(out, *(sizes or (0, 0)))
    return [tuple(row) for row in out.tolist() if row[0] >= 0]


def banded(rows, columns, height):
    groups = (range(top, min(top + height, rows)) for top in range(0, rows, height))
    return [(row, column) for group in groups for column in range(columns) for row in group]


def tiles(*args, **options):
    return visits(
        lambda *_: ClusterPersistentScheduler2D("s", *args, 3, **options), ("m_idx", "n_idx"), 3
    )


@pytest.mark.parametrize("rows, columns", [(8, 3), (7, 3), (1, 2), (0, 4)])
def test_tiles_go_down_the_columns_of_each_band(rows, columns):
    assert tiles(rows, columns, l2_group_size=4) == banded(rows, columns, 4)


def test_a_tile_may_be_looked_up_by_its_position():
    @T.prim_func
    def look_up(out: T.Buffer((21, 2), "int32")):
        T.device_entry()
        position = T.thread_id([21])
        scheduler = ClusterPersistentScheduler2D("s", 7, 3, 1, l2_group_size=4)
        scheduler.update_current_m_n_idx(position)
        out[position, 0] = scheduler.m_idx
        out[position, 1] = scheduler.n_idx

    out = np.full((21, 2), -1, "int32")
    ws.compile(look_up, arch="sm_90a").emulate(out)
    assert list(map(tuple, out.tolist())) == banded(7, 3, 4)


def test_tile_counts_may_be_run_time_values():
    def make(rows, columns):
        return ClusterPersistentScheduler2D("s", rows, columns, 5, l2_group_size=3)

    assert visits(make, ("m_idx", "n_idx"), 5, 11, 4) == banded(11, 4, 3)


def test_consecutive_positions_fill_a_cluster():
    expected = [
        (2 * row + m, 3 * column + n)
        for row, column in banded(3, 2, 2)
        for n in range(3)
        for m in range(2)
    ]
    assert tiles(5, 6, l2_group_size=2, cluster_m=2, cluster_n=3) == expected


def test_serpentine_turns_round_at_the_end_of_a_column_of_blocks():
    corners = [(0, 0), (2, 0), (2, 2), (0, 2)]
    expected = [(top + m, left + n) for top, left in corners for m in range(2) for n in range(2)]
    assert tiles(4, 4, l2_group_size=2, serpentine=True) == expected


@pytest.mark.parametrize("rows, columns", [(7, 8), (6, 7), (7, 6), (2, 2), (2, 9)])
def test_serpentine_loses_no_tile_to_remainders(rows, columns):
    order = tiles(rows, columns, l2_group_size=3, serpentine=True)
    assert sorted(order) == list(itertools.product(range(rows), range(columns)))


def test_a_band_of_three_dimensions_goes_through_n_before_k():
    def make(rows, _):
        return GroupMajor3D("s", rows, 3, 2, group_rows=3, step=4)

    order = visits(make, ("m_idx", "n_idx", "k_idx"), 4, 8, 0)
    assert order == [(row, rest % 3, rest // 3) for row, rest in banded(8, 6, 3)]


def test_each_cta_walks_its_own_entries_and_reads_no_further():
    @T.prim_func
    def walk(
        lists: T.Buffer((3, 5), "int32"),
        starts: T.Buffer((5,), "int32"),
        out: T.Buffer((5, 4), "int32"),
    ):
        T.device_entry()
        cta = T.cta_id([4])
        T.thread_id([1])
        work = IndexedTripleTileScheduler("s", lists.sub[0], lists.sub[1], lists.sub[2], starts)
        work.init(cta)
        while work.valid():
            out[work.linear_idx, 0] = work.b_idx
            out[work.linear_idx, 1] = work.h_idx
            out[work.linear_idx, 2] = work.q_idx
            out[work.linear_idx, 3] = cta
            work.next_tile()

    lists, out = np.arange(15, dtype="int32").reshape(3, 5), np.zeros((5, 4), "int32")
    ws.compile(walk, arch="sm_90a").emulate(lists, np.array([0, 2, 2, 5, 5], "int32"), out)
    np.testing.assert_array_equal(out.T, [*lists, [0, 0, 2, 2, 2]])


ATTENTION = ("batch_idx", "head_idx", "m_block_idx")


def test_linear_attention_order_is_row_major():
    order = visits(lambda *_: FlashAttentionLinearScheduler("s", 2, 3, 4, 5), ATTENTION, 5)
    assert order == list(itertools.product(range(2), range(3), range(4)))


@pytest.mark.parametrize("num_ctas, launched", [(5, 5), (None, 18)])
def test_longest_attention_blocks_come_first(num_ctas, launched):
    order = visits(
        lambda *_: FlashAttentionLPTScheduler("s", 2, 3, 3, 4, num_ctas), ATTENTION, launched
    )
    assert order == [(pair // 3, pair % 3, 2 - block) for pair, block in banded(6, 3, 4)]


def test_a_group_size_of_zero_is_refused():
    with pytest.raises(ws.CompileError, match="l2_group_size must be at least 1, not 0"):
        tiles(4, 4, l2_group_size=0)


@pytest.mark.parametrize("seed", range(3))
def test_launch_control_gives_each_tile_to_each_role_once(seed):
    @T.prim_func
    def steal(seen: T.Buffer((5, 7, 2, 2), "int32")):
        T.device_entry()
        rank = T.cta_id_in_cluster([2])
        cta = T.cta_id([5 * 7 * 2])
        group = T.warpgroup_id([2])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        scheduler = ClusterLaunchControlScheduler(pool, 5, 7, 2, cta_group=2, finish_arrivals=6)
        pool.commit()
        T.ptx.fence.mbarrier_init.release.cluster()
        T.cuda.cluster_sync()
        worker = scheduler.worker("worker")
        worker.init(cta // 2)
        if group == 1:
            while worker.valid():
                if warp == 3 and lane == 5:
                    T.cuda.atomic_add(seen.ptr_to([worker.m_idx, worker.n_idx, rank, 1]), 1)
                worker.consume_wg(group, warp, lane)
                worker.advance_coords()
                worker.mark_done_if_drained()
        elif warp == 0:
            scheduler.run_scheduler(rank)
        elif warp == 1 and lane == 0:
            while worker.valid():
                T.cuda.atomic_add(seen.ptr_to([worker.m_idx, worker.n_idx, rank, 0]), 1)
                worker.consume()
                worker.advance_coords()
                worker.mark_done_if_drained()

    seen = np.zeros((5, 7, 2, 2), "int32")
    ws.compile(steal, arch="sm_100a").emulate(seen, seed=seed)
    np.testing.assert_array_equal(seen, 1)


def test_a_raster_order_turns_round_after_each_group_of_rows(device):
    @T.prim_func
    def walk(out: T.Buffer((35, 4), "int32"), rows: T.int32, columns: T.int32):
        order, divisor = RasterOrder(rows, columns, group=3), FastDivisor(rows)
        T.device_entry()
        T.thread_id([1])
        tiles = RasterScheduler(order, 2)
        tiles.init(T.cta_id([2]))
        while tiles.valid():
            i = tiles.linear_idx
            out[i, 0], out[i, 1] = tiles.m_idx, tiles.n_idx
            out[i, 2], out[i, 3] = divisor.divmod(2**31 - 1 - i)
            tiles.next_tile()

    out = np.zeros((35, 4), "int32")
    device.run(walk, out, 7, 5)
    groups = [(range(3), range(5)), (range(3, 6), range(4, -1, -1)), ([6], range(5))]
    tiles = [(m, n) for rows, columns in groups for n in columns for m in rows]
    assert out.tolist() == [[*tile, *divmod(2**31 - 1 - i, 7)] for i, tile in enumerate(tiles)]
