"""Seeded random shapes, slices, dtypes, layouts and scopes: the right result, or a refusal."""

import collections
import math
import pickle
import random
import warnings

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import CompileError, T, Tx
from warpsmith.layout import (
    ComposeLayout,
    Iter,
    S,
    TileLayout,
    mma_fragment_layout,
    mma_shared_layout,
    wgmma_fragment_layout,
)

GROUPS = {"thread": 1, "warp": 32, "wg": 128, "cta": 96}
THREAD_AXES = {"warp": ["laneid"], "wg": ["laneid", "tid_in_wg"], "cta": ["laneid", "tx"]}


def split(rng, extent):
    inner = rng.choice([d for d in range(1, extent + 1) if extent % d == 0])
    return [n for n in (extent // inner, inner) if n > 1] or [1]


def strides(rng, extents, gaps):
    """Strides that keep all elements apart, mostly in row-major order."""
    order = list(range(len(extents)))[::-1]
    if rng.random() < 0.35:
        rng.shuffle(order)
    result, step = {}, 1
    for i in order:
        result[i] = step
        step = step * extents[i] + rng.choice(gaps)
    return [result[i] for i in range(len(extents))]


def memory_layout(rng, shape, dtype, swizzles):
    width = 16 // np.dtype(dtype).itemsize
    modes = [m for m in range(4) if shape[-1] % (width << m) == 0 and shape[-2] % 8 == 0]
    if swizzles and modes and rng.random() < 0.5:
        return mma_shared_layout(dtype, rng.choice(modes), shape)
    if rng.random() < 0.4:
        return TileLayout(S[shape])
    extents = [
        n for extent in shape for n in (split(rng, extent) if rng.random() < 0.5 else [extent])
    ]
    layout = TileLayout(S[extents : strides(rng, extents, [0, 0, 0, 1, 8] if swizzles else [0])])
    if swizzles and rng.random() < 0.25:
        return ComposeLayout(
            rng.randint(0, 3), rng.randint(1, 2), rng.randint(2, 3), layout, rng.random() < 0.8
        )
    return layout


def register_layout(rng, scope, shape, dtype):
    if scope == "thread":
        return memory_layout(rng, shape, dtype, swizzles=False)
    rows, make = (64, wgmma_fragment_layout) if scope == "wg" else (16, mma_fragment_layout)
    if (
        shape[0] % rows == 0
        and shape[1] % 16 == 0
        and np.dtype(dtype).itemsize < 8
        and rng.random() < 0.7
    ):
        return make("A", shape, dtype)
    axis = rng.choice(THREAD_AXES[scope])
    room = 32 if axis == "laneid" else GROUPS[scope]
    extents = [n for extent in shape for n in split(rng, extent)]
    spread = []
    for i in sorted(range(len(extents)), key=lambda i: -extents[i]):
        if extents[i] <= room:
            spread.append(i)
            room //= extents[i]
    iters = {}
    for on, part in (
        (axis, sorted(spread)),
        ("m", [i for i in range(len(extents)) if i not in spread]),
    ):
        steps = strides(rng, [extents[i] for i in part], [0])
        iters |= {i: Iter(extents[i], step, on) for i, step in zip(part, steps, strict=True)}
    replica = [Iter(room, math.prod(extents[i] for i in spread), axis)] * rng.randint(0, 1)
    return TileLayout.from_iters([iters[i] for i in range(len(extents))], replica)


@T.inline
def expect_bytes(barrier, size):
    T.ptx.mbarrier.init.shared.b64(barrier, 1)
    T.ptx.fence.proxy.async_()
    T.ptx.mbarrier.arrive.expect_tx.shared.b64(barrier, size)


class Case:
    """A box of A travels through shared memory, and perhaps registers, to a box of B."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.route = rng.choice(["registers", "registers", "cp.async", "tma load", "tma store"])
        self.scope = rng.choice([*GROUPS])
        self.dtype = rng.choice(["uint8", "float16", "float16", "float32", "int64"])
        few = self.scope == "thread" and self.route == "registers"
        rows = rng.choice([1, 2, 3, 8] if few else [3, 8, 16, 24, 32, 64])
        self.box = (rows, rng.choice([4, 6, 16] if few else [8, 12, 16, 32, 48, 64]))
        self.tidy = rng.random() < (0.4 if self.route == "registers" else 0.7)
        if self.tidy and not few:
            self.box = (rng.choice([8, 16, 64]), rng.choice([16, 32, 64]))
        self.windows = [self.window() for _ in range(3)]

    def window(self):
        """A shape that holds the box, and where the box starts in it."""
        before = [
            self.rng.choice([0, 0, n, 16 if self.tidy else self.rng.randint(1, 4)])
            for n in self.box
        ]
        after = [
            self.rng.choice([0, 0, 16 - b % 16, n]) for b, n in zip(before, self.box, strict=True)
        ]
        shape = tuple(map(sum, zip(before, self.box, after, strict=True)))
        return shape, tuple(slice(b, b + n) for b, n in zip(before, self.box, strict=True))

    def kernel(self):
        (a_shape, in_a), (tile_shape, in_tile), (b_shape, in_b) = self.windows
        rng, dtype, group = self.rng, self.dtype, getattr(Tx, self.scope)
        with ws.Builder() as b:
            A = b.param("A", T.Buffer(a_shape, dtype))[in_a]
            B = b.param("B", T.Buffer(b_shape, dtype))[in_b]
            T.device_entry()
            t = T.thread_id([GROUPS[self.scope]])
            layout = memory_layout(rng, tile_shape, dtype, swizzles=True)
            storage = T.alloc_buffer(tile_shape, dtype, scope="shared.dyn", layout=layout)
            tile = storage[in_tile]
            if self.route == "tma load":
                self.load_by_tma(b, t, tile, A)
            elif self.route == "cp.async":
                group.copy_async(tile, A)
                T.evaluate(T.ptx.cp.async_.wait_all())
            elif self.route == "tma store":
                group.copy(tile, A)
                T.evaluate(T.ptx.fence.proxy.async_())
            else:
                held = T.alloc_local(
                    self.box, dtype, layout=register_layout(rng, self.scope, self.box, dtype)
                )
                group.copy(held, A, dispatch=rng.choice([None, None, None, "fallback"]))
                group.copy(tile, held)
            T.evaluate(T.cuda.cta_sync())
            if self.route == "tma store":
                self.store_by_tma(b, t, B, tile)
            else:
                group.copy(B, tile)
        return b.finish()

    def load_by_tma(self, b, t, tile, A):
        barrier = T.alloc_shared((1,), "uint64").ptr_to([0])
        with b.if_(t == 0):
            expect_bytes(barrier, math.prod(self.box) * np.dtype(self.dtype).itemsize)
            Tx.copy_async(tile, A, mbar=barrier)
            T.evaluate(T.cuda.mbarrier_wait(barrier, 0))

    def store_by_tma(self, b, t, B, tile):
        with b.if_(t == 0):
            Tx.copy_async(B, tile)
            T.evaluate(T.ptx.cp.async_.bulk.commit_group())
            T.evaluate(T.ptx.cp.async_.bulk.wait_group(0))

    def check(self, device):
        """The variants that ran, or none if the kernel was refused."""
        kernel = self.kernel()
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*fallback")
                exe = ws.compile(kernel, "sm_90a")
        except CompileError as error:
            assert self.route != "registers" and "cannot lower" in error.cause and error.notes
            return []
        (a_shape, in_a), _, (b_shape, in_b) = self.windows
        a = np.random.default_rng(0).integers(1, 250, a_shape).astype(self.dtype)
        b, expected = np.zeros(b_shape, self.dtype), np.zeros(b_shape, self.dtype)
        expected[in_b] = a[in_a]
        device.run(exe, a, b)
        np.testing.assert_array_equal(b, expected)
        return [call.variant for call in exe.explain().calls]


@pytest.mark.parametrize("seeds", [range(60), range(60, 120)], ids=str)
def test_random_copies_are_right_and_nine_in_ten_are_accepted(device, seeds):
    ran, accepted = collections.Counter(), 0
    for seed in seeds:
        print("seed", seed)
        variants = Case(seed).check(device)
        ran.update(variants)
        accepted += bool(variants)
    print(accepted, "of", len(seeds), "accepted")
    assert accepted >= 0.9 * len(seeds)
    assert {"vec_auto", "vec_guarded", "fallback", "ldgsts", "tma_auto", "bulk"} <= set(ran)


@pytest.mark.parametrize("seed", range(12))
def test_tma_fills_whatever_a_random_box_overhangs(device, seed):
    pick = random.Random(seed).choice
    dtype = pick(["uint8", "float16", "float32"])
    unit = 16 // np.dtype(dtype).itemsize
    box = (pick([1, 2]), pick([3, 8]), unit * pick([1, 8, 17, 64]))
    shape = (pick([1, 3]), pick([3, 9]), box[2] + unit * pick([0, 1, 8]))
    starts = (pick([-1, 0, 1]), pick([-2, 0, 2]), unit * pick([-1, 0, 2]))

    @T.prim_func
    def kernel(A: T.Buffer(shape, dtype), B: T.Buffer(box, dtype), one: T.int32):
        T.device_entry()
        T.thread_id([1])
        tile, barrier = T.alloc_shared(box, dtype), T.alloc_shared((1,), "uint64").ptr_to([0])
        expect_bytes(barrier, math.prod(box) * 16 // unit)
        window = [slice(one * at, one * at + n) for at, n in zip(starts, box, strict=True)]
        Tx.copy_async(tile, A[window], mbar=barrier)
        T.cuda.mbarrier_wait(barrier, 0)
        Tx.copy(B, tile)

    a, b = np.random.default_rng(0).integers(1, 250, shape).astype(dtype), np.ones(box, dtype)
    device.run(kernel, a, b, 1, arch="sm_90a")
    window = tuple(slice(32 + at, 32 + at + n) for at, n in zip(starts, box, strict=True))
    np.testing.assert_array_equal(b, np.pad(a, 32)[window])


def swap_between_ctas(layout, shape, to, source):
    """Each of two CTAs sends a box of its half of A to the other, and writes back what it has."""

    @T.prim_func
    def kernel(A: T.Buffer((2, *shape), "float16"), size: T.int32):
        T.device_entry()
        rank = T.cta_id_in_cluster([2])
        T.thread_id([1])
        sent, received = [T.alloc_shared(shape, "float16", layout=layout) for _ in range(2)]
        barrier = T.alloc_shared((1,), "uint64").ptr_to([0])
        Tx.copy(sent, A[rank], dispatch="fallback")
        Tx.copy(received, A[rank], dispatch="fallback")
        expect_bytes(barrier, size)
        T.cuda.cluster_sync()
        Tx.copy_async(received[to], sent[source], mbar=barrier, remote_cta_id=1 - rank)
        T.cuda.mbarrier_wait(barrier, 0)
        Tx.copy(A[rank], received, dispatch="fallback")
        T.cuda.cluster_sync()

    return kernel


@pytest.mark.parametrize("seed", range(8))
def test_a_random_box_reaches_the_other_cta_or_is_refused(device, seed):
    rng, shape = random.Random(seed), (16, 64)
    while True:
        box = (rng.choice([1, 3, 8]), rng.choice([8, 16, 32]))
        to, source = (
            tuple(slice(at := rng.choice([0, 0, 1, 8]), at + n) for n in box) for _ in range(2)
        )
        kernel = swap_between_ctas(memory_layout(rng, shape, "float16", True), shape, to, source)
        try:
            exe = ws.compile(kernel, "sm_90a")
            break
        except CompileError as error:
            assert "cannot lower Tx.copy_async" in error.cause
    a = np.arange(2 * math.prod(shape)).astype("float16").reshape(2, *shape)
    expected = a.copy()
    expected[0][to], expected[1][to] = a[1][source], a[0][source]
    device.run(exe, a, 2 * math.prod(box))
    np.testing.assert_array_equal(a, expected)


MASKED_GROUPS = [("thread", 1), ("warp", 32), ("wg", 128), ("cta", 96), ("cta", 64), ("cta", 50)]
COMBINE = {None: lambda old, new: new, "add": np.add, "min": min, "max": max}


class Leg:
    """One copy between a tile of the shape `box` and a window that may overhang a tensor."""

    def __init__(self, rng, box, shape, stores, dtype, asynchronous=False):
        self.box, self.shape, self.stores = box, shape, stores
        self.start = [rng.choice([0, 0, 8, rng.randint(-3, 9)]) for _ in box]
        self.is_static = min(self.start) >= 0 and rng.random() < 0.5
        self.mask = rng.choice(["bounds", "bounds", "edge", "holes"])
        self.hole = rng.randint(2, 40)
        self.reduce = rng.choice([None, *COMBINE]) if stores and dtype != "uint8" else None
        self.rows = None
        if rng.random() < 0.4:
            pool = range(-2, max(shape[0], box[0]) + 2)
            repeats = self.reduce or not stores
            self.rows = rng.choices(pool, k=box[0]) if repeats else rng.sample(pool, box[0])
        fills = not (stores and (self.rows or self.reduce)) and rng.random() < 0.5
        self.other = (0 if asynchronous else 77) if fills else None

    def table(self):
        return np.array(self.rows or [0] * self.box[0], "int32")

    def keeps(self, i, j, row, both):
        """Whether element (i, j) moves. `row` is the row of the window that it belongs to."""
        y, x = self.start[0] + row, self.start[1] + j
        kept = both(both(y >= 0, y < self.shape[0]), both(x >= 0, x < self.shape[1]))
        return both(kept, (3 * i + j) % self.hole != 0) if self.mask == "holes" else kept

    def emit(self, copy, tile, tensor, table, one):
        starts = [at if self.is_static else one * at for at in self.start]
        window = tensor[[slice(at, at + n) for at, n in zip(starts, self.box, strict=True)]]
        options = {"other": self.other, "reduce": self.reduce, "mask": "bounds"}
        if self.mask != "bounds":
            options["mask"] = lambda i, j: self.keeps(i, j, table[i] if self.rows else i, T.And)
        if self.rows:
            options["dst_rows" if self.stores else "src_rows"] = lambda i: table[i]
        copy(*((window, tile) if self.stores else (tile, window)), **options)

    def apply(self, tile, tensor):
        for i, j in np.ndindex(self.box):
            row = self.rows[i] if self.rows else i
            at = self.start[0] + row, self.start[1] + j
            if self.keeps(i, j, row, min):
                if self.stores:
                    tensor[at] = COMBINE[self.reduce](tensor[at], tile[i, j])
                else:
                    tile[i, j] = tensor[at]
            elif self.other is not None and not self.stores:
                tile[i, j] = self.other
            elif self.other is not None and min(at) >= 0 and np.less(at, self.shape).all():
                tensor[at] = self.other


class MaskedCase:
    """A window of A is loaded into a tile, which is stored to a window of B, or of A again. On the
    route "in place", the tile is itself a corner of A."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.route = rng.choice(["alloc", "alloc", "registers", "shared", "cp.async", "in place"])
        self.scope, self.threads = rng.choice(MASKED_GROUPS)
        if self.route == "registers" and self.scope == "cta":
            self.threads = 96
        self.dtype = rng.choice(["uint8", "float16", "float16", "float32", "int32", "int64"])
        few = self.scope == "thread"
        self.box = (
            rng.choice([2, 3] if few else [2, 5, 8, 16, 19]),
            rng.choice([3, 8, 12] if few else [1, 7, 16, 24, 33, 64, 100]),
        )
        spare = [0, 1, 8] if self.route == "in place" else [-1, 0, 1, 8]
        self.shape = tuple(max(n + rng.choice(spare), 2) for n in self.box)
        self.is_symbolic, self.writes_a = rng.random() < 0.5, rng.random() < 0.3
        self.load = Leg(rng, self.box, self.shape, False, self.dtype, self.route == "cp.async")
        self.store = Leg(rng, self.box, self.shape, True, self.dtype)

    def tile(self, group, A):
        rng, box, dtype = self.rng, self.box, self.dtype
        if self.route == "in place":
            return A[: box[0], : box[1]]
        if self.route == "alloc":
            return group.alloc(box, dtype)
        if self.route == "registers":
            return T.alloc_local(box, dtype, layout=register_layout(rng, self.scope, box, dtype))
        plain = self.route == "cp.async" and rng.random() < 0.7
        layout = "default" if plain else memory_layout(rng, box, dtype, swizzles=True)
        return T.alloc_shared(box, dtype, layout=layout)

    def kernel(self):
        group, shape = getattr(Tx, self.scope), ("m", "n") if self.is_symbolic else self.shape
        with ws.Builder() as b:
            A, B = (b.param(name, T.Buffer(shape, self.dtype)) for name in "AB")
            first = b.param("first", T.Buffer(self.box, self.dtype))
            gather, scatter = (b.param(name, T.Buffer(self.box[:1], "int32")) for name in "gs")
            one = b.param("one", T.int32)
            T.device_entry()
            T.thread_id([self.threads])
            tile = self.tile(group, A)
            group.copy(tile, first, mask="bounds")
            T.cuda.cta_sync()
            copy = group.copy_async if self.route == "cp.async" else group.copy
            self.load.emit(copy, tile, A, gather, one)
            T.ptx.cp.async_.wait_all()
            T.cuda.cta_sync()
            self.store.emit(group.copy, tile, A if self.writes_a else B, scatter, one)
        return b.finish()

    def check(self, device):
        """Whether the kernel was accepted."""
        kernel = self.kernel()
        if self.rng.random() < 0.2:
            kernel = pickle.loads(pickle.dumps(kernel))
        try:
            exe = ws.compile(kernel, "sm_90a")
        except CompileError as error:
            assert "cannot lower" in error.cause and self.route != "alloc"
            print(error)
            return False
        values = np.random.default_rng(0).integers
        a, b, first = (values(1, 70, s).astype(self.dtype) for s in (*[self.shape] * 2, self.box))
        new_a, new_b, tile = a.copy(), b.copy(), first.copy()
        if self.route == "in place":
            tile = new_a[: self.box[0], : self.box[1]]
            tile[:] = first
        self.load.apply(tile, new_a.copy())
        self.store.apply(tile.copy(), new_a if self.writes_a else new_b)
        device.run(exe, a, b, first, self.load.table(), self.store.table(), 1)
        np.testing.assert_array_equal(a, new_a)
        np.testing.assert_array_equal(b, new_b)
        return True


def test_random_masked_copies_are_right_and_nine_in_ten_are_accepted(device):
    seeds, accepted = range(60), collections.Counter()
    for seed in seeds:
        print("seed", seed)
        accepted[MaskedCase(seed).check(device)] += 1
    assert accepted[True] >= 0.9 * len(seeds)
