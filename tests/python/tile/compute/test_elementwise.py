import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpsmith as ws
from warpsmith import T, Tx
from warpsmith.compat.rules import as_in_tirx
from warpsmith.layout import (
    R,
    S,
    TileLayout,
    laneid,
    mma_fragment_layout,
    mma_shared_layout,
    tcgen05_atom_layout,
    wg_local_layout,
    wgmma_fragment_layout,
)

GROUPS = {1: Tx, 32: Tx.warp, 128: Tx.wg, 96: Tx.cta}
# Each takes the group, the result and three operands.
OPERATIONS = {
    "add": (lambda g, d, a, b, c: g.add(d, a, b), lambda a, b, c: a + b),
    "sub": (lambda g, d, a, b, c: g.sub(d, a, b), lambda a, b, c: a - b),
    "mul": (lambda g, d, a, b, c: g.mul(d, 3, a), lambda a, b, c: 3 * a),
    "maximum": (lambda g, d, a, b, c: g.maximum(d, a, b), lambda a, b, c: np.maximum(a, b)),
    "minimum": (lambda g, d, a, b, c: g.minimum(d, a, 2), lambda a, b, c: np.minimum(a, 2)),
    "fma": (lambda g, d, a, b, c: g.fma(d, a, b, c), lambda a, b, c: a * b + c),
    "select": (lambda g, d, a, b, c: g.select(d, a, 7, c), lambda a, b, c: np.where(c, a, 7)),
    "cast": (lambda g, d, a, b, c: g.cast(d, a), lambda a, b, c: a),
    "zero": (lambda g, d, a, b, c: g.zero(d), lambda a, b, c: 0 * a),
    "fill": (lambda g, d, a, b, c: g.fill(d, -7), lambda a, b, c: 0 * a - 7),
    "memset": (lambda g, d, a, b, c: g.memset(d, 5), lambda a, b, c: 0 * a + 5),
}
FLOAT_OPERATIONS = {
    "fdiv": (lambda g, d, a, b, c: g.fdiv(d, a, b), lambda a, b, c: a / b),
    "sqrt": (lambda g, d, a, b, c: g.sqrt(d, a, bias=b), lambda a, b, c: np.sqrt(a + b)),
    "exp": (lambda g, d, a, b, c: g.exp(d, a, scale=0.5), lambda a, b, c: np.exp(a / 2)),
    "exp2": (lambda g, d, a, b, c: g.exp2(d, a, c, 0.25), lambda a, b, c: np.exp2(a / 4 + c)),
    "log2": (lambda g, d, a, b, c: g.log2(d, a), lambda a, b, c: np.log2(a)),
    "reciprocal": (lambda g, d, a, b, c: g.reciprocal(d, a), lambda a, b, c: 1 / a),
    "silu": (lambda g, d, a, b, c: g.silu(d, a), lambda a, b, c: a / (1 + np.exp(-a))),
}
# Dtypes of which any two meet in one that holds both.
MIXES = [
    ["float32", "float16", "int8", "float64"],
    ["float32", "bfloat16", "int8", "float64"],
    ["int8", "int32", "float64"],
]
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "float64": 1e-14}


@pytest.mark.parametrize(
    "place, dtype",
    [
        ("thread", "float32"),
        ("thread", "int8"),
        ("thread", "float64"),
        ("spread", "float16"),
        ("spread", "bfloat16"),
        ("shared", "float32"),
        ("shared", "bfloat16"),
        ("shared", "int16"),
    ],
)
def test_every_operation_matches_numpy(workbench, draw, place, dtype):
    operations = OPERATIONS | (FLOAT_OPERATIONS if dtype in TOLERANCES else {})
    shape = (32, 3) if place == "thread" else (16, 8)
    inputs = [draw(shape, dtype, 1, 6), draw(shape, dtype, 1, 6), draw(shape, dtype, -1, 2)]
    with workbench(32) as bench:
        put = {
            "thread": bench.local,
            "spread": lambda x: bench.spread(x, mma_fragment_layout("C", shape, dtype)),
            "shared": bench.shared,
        }[place]
        operands = [put(x) for x in inputs]
        results = {name: put(np.full(shape, 99, dtype)) for name in operations}
        for name, (emit, _) in operations.items():
            emit(Tx if place == "thread" else Tx.warp, results[name], *operands)
    calls = bench.run()
    assert {call.variant for call in calls} == {"smem" if place == "shared" else "reg"}
    for name, (_, reference) in operations.items():
        expected = reference(*(x.astype("float64") for x in inputs))
        assert_allclose(
            bench[results[name]].astype("float64"), expected, TOLERANCES.get(dtype, 0), err_msg=name
        )


@pytest.mark.parametrize(
    "atom, rows", [("16x256b", 64), ("16x128b", 128), ("16x64b", 64), ("32x32b", 128)]
)
def test_casts_work_on_atoms_that_split_the_lanes(workbench, draw, atom, rows):
    x = draw((rows, 32), "bfloat16", -200, 200)
    layout = tcgen05_atom_layout(atom, x.shape, "bfloat16")
    with workbench(128) as bench:
        wide, narrow = (
            bench.spread(np.zeros(x.shape, dtype), layout) for dtype in ("float32", "float16")
        )
        Tx.wg.cast(wide, bench.spread(x, layout))
        Tx.wg.cast(narrow[:, 16:], wide[:, :16])
    bench.run()
    assert_array_equal(bench[wide], x.astype("float32"))
    assert_array_equal(bench[narrow][:, 16:], bench[wide][:, :16])
    assert bench.exe.ptx.count("cvt.rn.f16x2.f32") == rows * 16 // 128 // 2
    assert bench.exe.resources.stack_bytes == 0


def test_rows_and_columns_broadcast_over_an_accumulator(workbench, draw):
    x, row, column = draw((64, 16)), draw((64, 1)), draw(16)
    layout = wgmma_fragment_layout("D", x.shape, "float32")
    with workbench(128) as bench:
        X = bench.spread(x, layout)
        Tx.wg.fma(
            X,
            X,
            bench.spread(row, layout.reduce(x.shape, 1)),
            bench.spread(column, layout.reduce(x.shape, 0)),
        )
    bench.run()
    assert_array_equal(bench[X], x * row + column)
    assert bench.exe.resources.stack_bytes == 0


def test_a_value_may_be_a_function_of_the_coordinate(workbench):
    zeros = np.zeros((64, 16), "int32")
    with workbench(128) as bench:
        tiles = (
            bench.spread(zeros, wgmma_fragment_layout("D", (64, 16), "int32")),
            bench.shared(zeros),
        )
        for tile in tiles:
            Tx.wg.fill(tile[:, 8:], lambda row, column: 100 * row + column)
    bench.run()
    for tile in tiles:
        assert_array_equal(bench[tile][:, 8:], np.add.outer(100 * np.arange(64), np.arange(8)))
    ws.assert_structural_equal(bench.kernel, ws.from_source(bench.kernel.script()))


def test_vector_dtypes_work_lane_by_lane(workbench, draw):
    x = draw((1, 8))
    with workbench(1) as bench:
        X = bench.local(x)
        quads = X.view("float32x4")
        Tx.fma(quads, quads, quads, 1.0)
    bench.run()
    assert_array_equal(bench[X], x * x + 1)


def test_a_run_time_bias_is_not_dropped(workbench, draw):
    x = draw((1, 4))
    with workbench(1) as bench:
        X = bench.local(x)
        Tx.exp2(X, bias=bench.value(3, "float32"), scale=bench.value(2, "float32"))
    bench.run()
    assert_allclose(bench[X], np.exp2(2 * x + 3), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_maximum_and_minimum_prefer_a_number_to_nan_in_pairs_and_alone(workbench, dtype):
    a, b = np.array([[[np.nan, 1, np.nan, 4, 5]], [[2, np.nan, np.nan, 3, np.nan]]], dtype)
    with workbench(1) as bench:
        A, B, high, low = map(bench.local, (a, b, a, a))
        for part in (slice(0, 4), slice(4, 5)):
            Tx.maximum(high[part], A[part], B[part])
            Tx.minimum(low[part], A[part], B[part])
    bench.run()
    assert_array_equal(bench[high].astype("float32"), [[2, 1, np.nan, 4, 5]])
    assert_array_equal(bench[low].astype("float32"), [[2, 1, np.nan, 3, 5]])


@pytest.mark.parametrize("place", ["local", "shared"])
def test_a_source_that_overlaps_the_result_is_read_first(workbench, draw, place):
    x = draw((3, 8, 16))
    with workbench(1 if place == "local" else 96) as bench:
        X = bench.local(x[None]) if place == "local" else bench.shared(x)
        group = GROUPS[bench.threads]
        group.add(X[0, :, 1:], X[0, :, :15], 1)
        group.sub(X[1, :, :], X[1, :, :], X[1, :, 0:1])
        group.mul(X[2, :, :], X[2, :, :], X[2, 0, 0])
    bench.run()
    x[0, :, 1:] = x[0, :, :15] + 1
    x[1] -= x[1, :, :1].copy()
    x[2] *= x[2, 0, 0]
    assert_array_equal(bench[X].reshape(x.shape), x)


@pytest.mark.parametrize("place", ["local", "shared", "spread"])
def test_a_copy_too_reads_an_overlapping_source_first(workbench, draw, place):
    x = draw((128, 6), high=100)
    with workbench(128) as bench:
        if place == "local":
            X = bench.local(x)
            Tx.copy(X[1:], X[:5], dispatch="fallback")
        else:
            X = bench.shared(x) if place == "shared" else bench.spread(x, wg_local_layout(6))
            Tx.wg.copy(X[:, 1:], X[:, :5], dispatch="fallback")
    bench.run()
    assert_array_equal(bench[X], x[:, [0, 0, 1, 2, 3, 4]])


def test_a_region_stays_put_while_its_index_is_overwritten(workbench):
    with workbench(1) as bench:
        at, table = (bench.local(np.arange(1, n, dtype="int32")[None]) for n in (4, 30))
        Tx.add(at, table[at[0] : at[0] + 3], 10)
    bench.run()
    assert bench[at].tolist() == [[12, 13, 14]]


def test_each_warp_may_decide_for_itself_about_its_own_registers(workbench, draw):
    x = draw((128, 4))
    x[[40, 127], 0] = 9
    with workbench(128) as bench:
        X = bench.spread(x, wg_local_layout(4))
        with bench.builder.if_(T.cuda.any_sync(0xFFFFFFFF, X.local()[0] == 9)):
            Tx.wg.mul(X, X, 2)
    bench.run()
    assert_array_equal(bench[X], x * np.repeat([1, 2, 1, 2], 32)[:, None])


def test_in_a_tirx_program_a_spread_tile_needs_no_scope(workbench, draw):
    x = draw((128, 4))
    with workbench(128) as bench:
        X = bench.spread(x, wg_local_layout(4))
        Tx.mul(X[:, 2:], X[:, :2], 2)
    bench.kernel = as_in_tirx(bench.kernel)
    bench.run()
    assert_array_equal(bench[X][:, 2:], 2 * x[:, :2])


def test_shared_tiles_move_in_whole_vectors_through_a_swizzle(workbench, draw):
    x = draw((32, 64), "float16")
    with workbench(128) as bench:
        X = bench.shared(x, mma_shared_layout("float16", 3, x.shape))
        Tx.cta.add(X, X, X)
    [call] = bench.run()
    assert_array_equal(bench[X], 2 * x)
    assert (call.vector_bits, call.bank_conflicts, call.instructions["add.rn.f16x2"]) == (128, 0, 8)


@pytest.mark.parametrize("count", [0, 37])
def test_a_shared_region_may_have_a_run_time_size(workbench, draw, count):
    x = draw(50)
    with workbench(32) as bench:
        X = bench.shared(x)
        Tx.warp.fill(X[0 : bench.value(count)], 9)
    bench.run()
    x[:count] = 9
    assert_array_equal(bench[X], x)


def test_each_warpgroup_closes_with_a_barrier_that_nothing_else_uses(workbench, draw):
    x = draw((3, 256))
    with workbench(384) as bench:
        X = bench.shared(x)
        group = bench.thread // 128
        with bench.builder.if_(group == 2):
            T.evaluate([T.cuda.warpgroup_sync(barrier) for barrier in (2, 8)])
        # Each warpgroup goes round a different number of times, and reads what others wrote.
        with bench.builder.for_(T.serial(group + 1)):
            Tx.wg.add(X[group, 0:255], X[group, 1:256], 1)
    bench.run()
    for group in range(3):
        for _ in range(group + 1):
            x[group, :255] = x[group, 1:] + 1
    assert_array_equal(bench[X], x)
    assert "(thread >> 7) + 3" in bench.exe.source  # The first three in a row that are free.


def test_a_barrier_is_asked_for_when_none_is_known_to_be_free(refusal, workbench, draw):
    def build(bench, named=False):
        X = bench.shared(draw((2, 8)))
        mine = bench.value(4) + bench.thread // 128
        T.evaluate(T.cuda.warpgroup_sync(mine))
        Tx.wg.zero(X[bench.thread // 128, :], barrier=mine if named else None)
        return X

    with refusal("name this warpgroup's with barrier=", threads=256) as bench:
        build(bench)
    with workbench(256) as bench:
        X = build(bench, named=True)
    bench.run()
    assert not bench[X].any()


@pytest.mark.parametrize("seed", range(16))
def test_random_slices_of_shared_tiles(workbench, draw, seed):
    rng = random.Random(seed)
    emit, reference = rng.choice(list(OPERATIONS.values()))
    rows, columns = rng.randint(1, 8), rng.choice([1, 5, 8, 12, 32, 48])
    with workbench(rng.choice(list(GROUPS))) as bench:
        tiles, arrays, boxes = [], [], []
        for broadcasts in (False, False, True, True):
            dtype = rng.choice(MIXES[seed % len(MIXES)])
            layout = rng.choice(
                [
                    "default",
                    TileLayout(S[(16, 64) : (1, 17)]),
                    mma_shared_layout(dtype, rng.randrange(3), (16, 64)),
                ]
            )
            extents = [1 if broadcasts and rng.random() < 0.3 else n for n in (rows, columns)]
            boxes.append(
                tuple(slice(start := rng.choice([0, 0, 3, 8]), start + n) for n in extents)
            )
            arrays.append(draw((16, 64), dtype))
            tiles.append(bench.shared(arrays[-1], layout))
        emit(GROUPS[bench.threads], *(tile[box] for tile, box in zip(tiles, boxes, strict=True)))
    bench.run()
    expected, *sources = (x.astype("float64") for x in arrays)
    expected[boxes[0]] = reference(*(x[box] for x, box in zip(sources, boxes[1:], strict=True)))
    assert_array_equal(bench[tiles[0]].astype("float64"), expected)


@pytest.mark.parametrize("seed", range(10))
def test_random_register_layouts_combine_rightly_or_are_refused(workbench, draw, seed):
    rng = random.Random(seed)

    def random_layout(lanes):
        slots = dict(zip((0, 2, 4), rng.sample([1, 2, 4], 3), strict=True))
        strides = (slots[0], lanes[0] @ laneid, slots[2], lanes[1] @ laneid, slots[4])
        return TileLayout(S[(2, 8, 2, 4, 2) : strides])

    emit, reference = rng.choice(list(OPERATIONS.values())[:8])
    while True:
        arrays = [draw((16, 16), rng.choice(MIXES[seed % 2][:3])) for _ in range(4)]
        boxes = [np.s_[:, (start := rng.choice([0, 0, 8, 8, 2])) : start + 8] for _ in arrays]
        with workbench(64) as bench:
            tiles = [
                bench.spread(x, random_layout(rng.choice([(4, 1)] * 5 + [(1, 8)]))) for x in arrays
            ]
            emit(Tx.warp, *(tile[box] for tile, box in zip(tiles, boxes, strict=True)))
        try:
            bench.run()
            break
        except ws.CompileError as error:
            assert "dealt out differently" in str(error) or "no layout describes" in str(error)
    expected, *sources = (x.astype("float64") for x in arrays)
    expected[boxes[0]] = reference(*(x[box] for x, box in zip(sources, boxes[1:], strict=True)))
    assert_array_equal(bench[tiles[0]].astype("float64"), expected)


@pytest.mark.parametrize(
    "call, reason",
    [
        (
            lambda X, shared: Tx.wg.add(X, X, shared, dispatch="reg"),
            "needs every region in local memory",
        ),
        (lambda X, shared: Tx.wg.exp(X.local()), r"pass the tile and not its \.local\(\)"),
        (lambda X, shared: Tx.exp(X), "name the group"),
        (lambda X, shared: Tx.warp.exp(X), "more than this warp scope"),
        (lambda X, shared: Tx.wg.add(X, X, X[:, 0:3]), r"cannot broadcast the \(128, 3\) region"),
        (lambda X, shared: Tx.wg.fdiv(X.view("int32"), X.view("int32"), 2), "divides floats"),
        (
            lambda X, shared: Tx.wg.cast(
                X,
                X.view(128, 8, layout=wgmma_fragment_layout("D", (128, 8), "float32")),
                dispatch="reg",
            ),
            "dealt out differently",
        ),
        (
            lambda X, shared: Tx.wg.exp(
                X.view(128, 8, layout=TileLayout(S[(4, 32, 8) : (0, 1 @ laneid, 1)]))
            ),
            "repeats its elements",
        ),
        (
            lambda X, shared: Tx.wg.exp(
                X.view(32, 4, layout=TileLayout(S[(32, 4) : (1 @ laneid, 1)] + R[2:4]))
            ),
            "no copies",
        ),
    ],
)
def test_operands_that_do_not_go_together_are_refused(refusal, draw, call, reason):
    with refusal(reason) as bench:
        call(bench.spread(draw((128, 8)), wg_local_layout(8)), bench.shared(draw((128, 8))))
