"""The hardware's layouts against the formulas of the PTX manual."""

import itertools

import pytest

from warpsmith import CompileError, layout as L

BITS = {"float8_e4m3fn": 8, "float16": 16, "float32": 32, "float4_e2m1fn": 4}


def grid(*shape):
    return itertools.product(*map(range, shape))


def owner(layout, shape, *coordinate):
    at = layout.apply(*coordinate, shape=shape)
    thread = at.get("laneid", 0) + 32 * at.get("wid_in_wg", 0) + at.get("tid_in_wg", 0)
    return thread, at.get("m", 0)


def cell(layout, shape, *coordinate):
    at = layout.apply(*coordinate, shape=shape)
    return at["TLane"], at["TCol"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float4_e2m1fn"])
@pytest.mark.parametrize("mode", list(L.SwizzleMode))
def test_shared_operands_xor_their_16_byte_chunks(dtype, mode):
    chunk = 128 // BITS[dtype]
    width = chunk << mode
    shape = (2, 16, 2 * width)
    layout = L.mma_shared_layout(dtype, mode, shape)
    assert L.mma_atom_shape(dtype, mode, shape) == [1, 8, width]
    assert L.mma_atom_layout(dtype, mode).is_swizzle()
    for stage, r, c in grid(*shape):
        if c % chunk in (0, chunk - 1):
            p = stage * 32 * width + c // width * 16 * width + r * width + c % width
            line = p // (8 * chunk) % 2**mode
            assert layout.apply(stage, r, c, shape=shape) == {"m": p ^ (line * chunk)}


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16", "float32"])
def test_mma_fragments(dtype):
    n = 32 // BITS[dtype]
    a, b = (
        L.mma_fragment_layout("A", (16, 8 * n), dtype),
        L.mma_fragment_layout("B", (8 * n, 8), dtype),
    )
    c = L.mma_fragment_layout("C", (16, 8))
    for lane, reg, e in grid(32, 4, n):
        group, k = lane // 4, lane % 4 * n + e
        assert owner(a, (16, 8 * n), group + reg % 2 * 8, k + reg // 2 * 4 * n) == (
            lane,
            reg * n + e,
        )
        assert owner(b, (8 * n, 8), k + reg % 2 * 4 * n, group) == (lane, reg % 2 * n + e)
        assert owner(c, (16, 8), group + reg // 2 * 8, lane % 4 * 2 + reg % 2) == (lane, reg)


def test_wgmma_accumulator_is_also_a_16_bit_a_operand():
    d = L.wgmma_fragment_layout("D", (128, 48), "float32")
    for block, t, j in grid(2, 128, 24):
        row = 64 * block + t // 32 * 16 + t % 32 // 4 + j // 2 % 2 * 8
        assert owner(d, (128, 48), row, j // 4 * 8 + t % 4 * 2 + j % 2) == (t, 24 * block + j)
    assert d == L.wgmma_fragment_layout("A", (128, 48), "bfloat16")


ATOMS = {
    "16x64b": lambda l, j: (l // 4 + 8 * (l % 2), 2 * j + l // 2 % 2),
    "16x128b": lambda l, j: (l // 4 + 8 * (j % 2), 4 * (j // 2) + l % 4),
    "16x256b": lambda l, j: (l // 4 + 8 * (j // 2 % 2), 8 * (j // 4) + 2 * (l % 4) + j % 2),
}


@pytest.mark.parametrize("name", ATOMS)
@pytest.mark.parametrize("rows, dtype", [(64, "float32"), (128, "float16")])
def test_tcgen05_register_tiles(name, rows, dtype):
    n, blocks = 32 // BITS[dtype], rows // 64
    shape = (rows, 16 * n)
    layout = L.tcgen05_atom_layout(name, shape, dtype)
    for w, lane, block, j, e in grid(4, 32, blocks, 8, n):
        row, word = ATOMS[name](lane, j)
        row += 16 * (w * blocks + block)
        assert owner(layout, shape, row, word * n + e) == (32 * w + lane, (8 * block + j) * n + e)


def test_32x32b_tiles():
    assert L.tcgen05_atom_layout("32x32b", (128, 8), "float16") == L.wg_local_layout(8)
    half = L.tcgen05_atom_layout("32x32b", (64, 8), "float32")
    assert all(owner(half, (64, 8), r, c) == (r + 64 * (c // 4), c % 4) for r, c in grid(64, 8))


@pytest.mark.parametrize(
    "letters, rows, place",
    [
        ("DA", 128, lambda r, c: (r, c)),
        ("FC", 64, lambda r, c: (32 * (r // 16) + r % 16, c)),
        ("BE", 64, lambda r, c: (r + 64 * (c // 6), c % 6)),
        ("G", 32, lambda r, c: (r + 32 * (c // 3), c % 3)),
    ],
)
def test_datapaths(letters, rows, place):
    for letter in letters:
        layout = L.tmem_datapath_layout(letter, rows, 12)
        assert all(cell(layout, (rows, 12), r, c) == place(r, c) for r, c in grid(rows, 12))


def test_operands_pick_their_datapath():
    def operand(name, shape, **options):
        return L.tmem_mma_operand_layout(name, shape, "float32", **options)

    assert operand("D", (64, 8), M=64, cta_group=1) == L.tmem_datapath_layout("F", 64, 8)
    assert cell(L.tmem_datapath_layout("F", 64, 8, sub_slab=1), (64, 8), 17, 0) == (49, 0)
    assert cell(operand("D", (2, 64, 8), M=64, cta_group=1, ws=True), (2, 64, 8), 1, 3, 5) == (
        67,
        5,
    )
    grouped = operand("D", (64, 48), M=128, cta_group=2, group=(3, 2, 8))
    assert cell(grouped, (64, 48), 3, 2 * 16 + 8 + 5) == (67, 21)
    assert operand("A", (64, 8), M=128, cta_group=2).replica == (L.Iter(2, 64, L.TLane),)


def test_scale_factors_and_their_stages_never_overlap():
    shape = (2, 256, 16)
    shared, tensor = (
        f(256, 8, 4, sf_reuse=2, pipe_depth=2) for f in (L.sf_smem_layout, L.sf_tmem_layout)
    )
    for stage, r, c in grid(*shape):
        k = c // 2
        at = r // 128 * 1024 + 512 * (k // 4) + 16 * (r % 32) + 4 * (r // 32 % 4) + k % 4
        assert shared.apply(stage, r, c, shape=shape) == {"m": 2048 * stage + at}
        column = 64 * stage + 4 * (r // 32) + 32 * (k // 4) + k % 4
        assert cell(tensor, shape, stage, r, c) == (r % 32, column)
    assert tensor.replica == (L.Iter(4, 32, L.TLane),)


@pytest.mark.parametrize(
    "make, reason",
    [
        (lambda: L.mma_shared_layout("float16", 3, (64, 32)), "multiple of 64, not 32"),
        (lambda: L.mma_shared_layout("float16", 3, (12, 64)), "multiple of 8, not 12"),
        (lambda: L.mma_shared_layout("float16", 5, (8, 64)), "swizzle mode"),
        (lambda: L.wgmma_fragment_layout("D", (32, 8)), "multiple of 64"),
        (lambda: L.tcgen05_atom_layout("16x256b", (64, 24), "float32"), "x3"),
        (lambda: L.tcgen05_atom_layout("32x32b", (64, 8), "float16"), "32-bit"),
        (lambda: L.tmem_datapath_layout("D", 128, 8, sub_slab=1), "only F and C"),
        (lambda: L.tmem_mma_operand_layout("D", (32, 8), "float32", M=32, cta_group=1), "M=32"),
        (lambda: L.sf_smem_layout(64, 4, 4), "multiple of 128"),
    ],
)
def test_impossible_shapes_are_refused(make, reason):
    with pytest.raises(CompileError, match=reason):
        make()
