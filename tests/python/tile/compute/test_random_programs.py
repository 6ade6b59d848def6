"""Seeded programs of arithmetic, reductions and scans, over tiles of odd extents in every space."""

import dataclasses
import random

import numpy as np
from numpy.testing import assert_array_equal

import warpsmith as ws
from warpsmith import T, Tx
from warpsmith.layout import wg_local_layout, wgmma_fragment_layout

GROUPS = [("thread", 1), ("warp", 32), ("wg", 128), *(("cta", n) for n in (7, 64, 96, 100, 256))]
MIXES = [["float32"], ["float32", "float64"], ["int32", "int64"], ["float64", "int32"]] * 2
MIXES.append(["float32", "float64", "int32", "int64"])  # Its lossy promotions are refused.
LIMIT = 2**12  # From values below this, every dtype holds the result of any step exactly.


@dataclasses.dataclass
class Operand:
    """A region, and the NumPy view that stands for it."""

    tile: object
    array: np.ndarray


class Program:
    """Each step emits a tile call, and does the same to NumPy arrays."""

    def __init__(self, bench, rng, scope, threads):
        self.bench, self.rng, self.scope, self.threads = bench, rng, scope, threads
        self.group = getattr(Tx, scope)
        self.shape = rng.choice([(1,), (2, 3), (3, 4, 5)] if threads == 1 else self._shapes())
        self.dtypes = rng.choice(MIXES)
        self.draw = np.random.default_rng(rng.getrandbits(32))
        self.checks, self.registers = [], []
        self.pool = [*self.new(self.shape), *self.new(self.shape), *self.new(self.shape)]

    def _shapes(self):
        odd = [(1,), (37,), (301,), (5, 19), (33, 7), (1, 70), (9, 1), (8, 32), (3, 5, 6)]
        return odd + [(64, 24), (128, 8)] * 4 * (self.threads == 128)

    def new(self, shape, dtype=None):
        """Operands of this shape in one new buffer. Several overlap."""
        dtype, kind = dtype or self.rng.choice(self.dtypes), self.rng.choice("rrosg")
        if kind == "r":
            return [self._in_registers(self.draw.integers(-3, 4, shape).astype(dtype))]
        whole = self.draw.integers(-3, 4, [n + 4 for n in shape]).astype(dtype)
        if kind == "o":  # Slices of a larger tile in registers.
            buffer = self._in_registers(whole).tile
        else:
            buffer = self._in_memory(whole, self.bench.shared if kind == "s" else self.bench.tensor)
        boxes = [
            tuple(slice(start := self.rng.choice([0, 0, 1, 4]), start + n) for n in shape)
            for _ in range(2)
        ]
        return [Operand(buffer[box], whole[box]) for box in boxes]

    def _in_memory(self, array, place):
        """Each group has its own copy."""
        groups = self.bench.threads // self.threads
        buffer = place(np.stack([array] * groups))
        self.checks.append((buffer, array))
        return buffer.sub[self.bench.thread // self.threads if groups > 1 else 0]

    def _in_registers(self, array):
        layouts = []
        if array.shape in [(64, 24), (128, 8)] and self.threads == 128:
            layouts.append(wgmma_fragment_layout("D", array.shape, "float32"))
            layouts += [wg_local_layout(8)] * (array.shape == (128, 8))
        if layout := self.rng.choice([None, *layouts]):
            tile = self.bench.spread(array, layout)
            self.checks.append((tile, array))
            return Operand(tile, array)
        tile = self.group.alloc(array.shape, array.dtype.name)
        stored = self._in_memory(array, self.bench.tensor)
        self.group.cast(tile, stored)
        self.registers.append((stored, tile))
        return Operand(tile, array)

    def source(self):
        """A tile, one that broadcasts, a scalar or a function of the coordinate."""
        match self.rng.choice("ttttbsf"):
            case "b":
                return self.new(tuple(self.rng.choice([1, n]) for n in self.shape))[0]
            case "s":
                return Operand(self.bench.value(2, "int16"), np.array(2))
            case "f":
                return Operand(lambda *at: T.int16(at[-1] % 5), np.arange(self.shape[-1]) % 5)
        return self.rng.choice(self.pool)

    def map(self):
        dst, a, b = self.rng.choice(self.pool), self.source(), self.source()
        self.group.map(dst.tile, lambda a, b: T.int32(a) * 2 - T.int32(b), a.tile, b.tile)
        return lambda: np.copyto(dst.array, a.array * 2 - b.array, "unsafe")

    def arithmetic(self):
        dst = self.rng.choice(self.pool)
        a, b = self.rng.sample(
            [dst if self.rng.random() < 0.7 else self.source(), self.source()], 2
        )
        op, same = self.rng.choice([("sub", np.subtract), ("maximum", np.maximum)])
        getattr(self.group, op)(dst.tile, a.tile, b.tile)
        return lambda: np.copyto(dst.array, same(a.array, b.array), "unsafe")

    def cast(self):
        dst, src = self.rng.choices(self.pool, k=2)
        self.group.cast(dst.tile, src.tile)
        return lambda: np.copyto(dst.array, src.array.copy(), "unsafe")

    def reduce(self):
        dst, src = self.rng.choices(self.pool, k=2)
        op = self.rng.choice(["sum", "max", "min", "argmax", "argmin"])
        result = T.int32(self.group.reduce(src.tile, op)) % 7
        self.synchronise()
        self.group.map(dst.tile, lambda x, y: T.int32(x) + y, dst.tile, result)
        return lambda: np.copyto(dst.array, dst.array + getattr(src.array, op)() % 7, "unsafe")

    def reduce_axes(self):
        src, rank = self.rng.choice(self.pool), len(self.shape)
        axes = tuple(self.rng.sample(range(rank), self.rng.randint(1, rank)))
        op, same = self.rng.choice([("sum", np.add), ("max", np.maximum), ("min", np.minimum)])
        kept = src.array.sum(axes, keepdims=self.rng.random() < 0.6).shape or (1,)
        dst, accum = self.new(kept, src.array.dtype.name)[0], self.rng.random() < 0.5
        getattr(self.group, op)(dst.tile, src.tile, axes, accum)

        def reference():
            total = same.reduce(src.array, axes).reshape(kept)
            np.copyto(dst.array, same(dst.array, total) if accum else total, "unsafe")

        return reference

    def cumsum(self):
        src, axis = self.rng.choice(self.pool), self.rng.randrange(-1, len(self.shape))
        kinds = "f" if src.array.dtype.kind == "f" else "fi"
        dst = self.rng.choice([each for each in self.pool if each.array.dtype.kind in kinds])
        self.group.cumsum(dst.tile, src.tile, axis)
        return lambda: np.copyto(dst.array, src.array.cumsum(axis), "unsafe")

    def synchronise(self):
        self.bench.builder.evaluate(T.cuda.cta_sync())

    def emit(self):
        steps = [self.map, self.arithmetic, self.cast, self.reduce, self.reduce_axes, self.cumsum]
        for step in self.rng.choices(steps, k=4):
            self.synchronise()
            step()()
            if any(np.abs(each.array).max() >= LIMIT for each in self.pool):
                break
        self.synchronise()
        for stored, tile in self.registers:
            self.group.cast(stored, tile)


def is_accepted(workbench, seed):
    rng = random.Random(seed)
    scope, threads = rng.choice(GROUPS)
    with workbench(threads * (1 if scope == "cta" else 2)) as bench:
        program = Program(bench, rng, scope, threads)
        program.emit()
    try:
        bench.run()
    except ws.CompileError as error:
        assert "self.group" in error.source_line and error.help, f"seed {seed}"
        return False
    for tile, array in program.checks:
        assert_array_equal(bench[tile], np.broadcast_to(array, bench[tile].shape), f"seed {seed}")
    return True


def test_programs_give_what_numpy_does_or_are_refused(workbench):
    assert sum(is_accepted(workbench, seed) for seed in range(40)) >= 36
