"""Tensor-core instructions.

Small whole numbers add up exactly in any order, so products of them must agree bit for bit: they
test the layouts. Any descriptor means something when all of shared memory holds such numbers.
Random fractions then test the accumulation against its bound.
"""

import re
from itertools import pairwise

import ml_dtypes
import numpy as np

from .block import TILE_BYTES, block_probe, x
from .probe import Bound, expand
from .values import noise

FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def bits(kind):
    return np.dtype(FLOATS[kind]).itemsize * 8 if kind in FLOATS else int(kind[1:])


def words(name, kind, shape, whole):
    """32-bit words that are packed with elements of `kind`, floats being at most 1 unless whole."""
    if kind not in FLOATS:
        return noise(name, shape, np.uint32)
    random = noise(name, (*shape[:-1], shape[-1] * 32 // bits(kind)), np.int32)
    return (random % 7 - 3 if whole else random / 2**31).astype(FLOATS[kind]).view(np.uint32)


def accumulators(name, kind, shape, whole):
    if kind == "s32":  # Near both ends of the range, to overflow.
        return noise(name, shape, np.int16).astype(np.uint32) ^ np.uint32(1 << 31)
    return words(name, kind, shape, whole)


def accumulation_bound(d, a, k):
    """For K products and an accumulator, none above 1. docs/emulator-numerics.md explains it."""
    if d == "f16":
        return Bound(np.float16, 2**-10, 2**-9)
    return Bound(np.float32, absolute=(k + 1) * (2**-13 if bits(a) == 8 else 2**-23))


def clear(first, count):
    return " ".join(f"mov.b32 %x{i}, 0;" for i in range(first, first + count))


def mma(form, whole):
    m, n, k = map(int, re.match(r"m(\d+)n(\d+)k(\d+)", form).groups())
    d, a, b, c = re.findall(r"\.(b?f\d+|tf32|e\dm\d|[bus]\d+)", form)
    products = 4 if (k, a) == (4, "f16") else 1
    fragments = [(a, m * k), (b, n * k), (c, m * n), (d, m * n)]
    counts = [products * size * bits(kind) // 1024 for kind, size in fragments]
    starts = np.cumsum([0, *counts])
    fill = [words, words, accumulators, accumulators]
    registers = np.concatenate(
        [
            make(f"{form}{index}", kind, (1, 128, count), whole and kind != "f64")
            for index, (make, (kind, _), count) in enumerate(
                zip(fill, fragments, counts, strict=True)
            )
        ],
        axis=2,
    )
    vectors = [x(start, end - start) for start, end in pairwise(starts)]
    before = after = ""
    if a == "f64":
        pairs = [(f"%w{i // 2}", x(i, 2)) for i in range(0, starts[4], 2)]
        before = " ".join(f"mov.b64 {wide}, {pair};" for wide, pair in pairs)
        after = " ".join(f"mov.b64 {pair}, {wide};" for wide, pair in pairs)
        vectors = [
            "{" + ", ".join(wide for wide, _ in pairs[start // 2 : end // 2]) + "}"
            for start, end in pairwise(starts)
        ]
    body = f"{before} mma.sync.aligned.{form} {vectors[3]}, {', '.join(vectors[:3])}; {after}"
    tile = np.zeros(2048, np.uint8)
    if whole:
        return block_probe(f"mma.{form}", body, registers, tile)
    bound = accumulation_bound(d, "f16" if bits(a) == 8 else a, k)
    body += clear(0, starts[3])
    return block_probe(f"mma.{form} fractions", body, registers, tile, bound=bound)


FLOAT_MMA = [
    "m8n8k4.(row|col).(row|col).(f16.f16.f16.f16|f32.f16.f16.f16|f32.f16.f16.f32)",
    "m16n8(k8|k16).row.col.(f16.f16.f16.f16|f32.f16.f16.f32|f32.bf16.bf16.f32)",
    "m16n8(k4|k8).row.col.f32.tf32.tf32.f32",
    "m16n8(k16|k32).row.col.f32.(e4m3|e5m2).(e4m3|e5m2).f32",
    "m16n8(k16|k32).row.col.f16.e4m3.e5m2.f16",
]
EXACT_MMA = [
    "(m8n8k4|m16n8k4|m16n8k8|m16n8k16).row.col(|.rz|.rm|.rp).f64.f64.f64.f64",
    "(m8n8k16|m16n8k16|m16n8k32).row.col(|.satfinite).s32.(s8.s8|s8.u8|u8.u8).s32",
    "(m8n8k32|m16n8k32|m16n8k64).row.col(|.satfinite).s32.(s4.s4|u4.s4).s32",
    "(m8n8k128|m16n8k128|m16n8k256).row.col.s32.b1.b1.s32.(xor|and).popc",
]


def descriptor(register, start, leading, stride, swizzle, base_offset=0):
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    fields = start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base_offset << 49 | mode << 62
    return f"""shr.u32 %t0, %tile, 4; cvt.u64.u32 {register}, %t0;
        add.u64 {register}, {register}, {fields:#x};"""


def wgmma(form, a_layout, b_layout, immediates, whole=True, accumulate=1):
    """A layout is `descriptor`'s arguments; A is in registers if it has none."""
    n, k = map(int, re.match(r"m64n(\d+)k(\d+)", form).groups())
    d, a, b = re.findall(r"\.(b?f\d+|tf32|e\dm\d|[bus]\d+)", form)
    name = f"wgmma.{form} {a_layout} {b_layout} {accumulate}{immediates}"
    count = n * bits(d) // 64
    half = (TILE_BYTES // 8,)
    tile = np.concatenate([words(name + "a", a, half, whole), words(name + "b", b, half, whole)])
    registers = np.concatenate(
        [accumulators(name, d, (1, 128, count), whole), words(name + "r", a, (1, 128, 4), whole)], 2
    )
    body = f"""
{descriptor("%w0", *a_layout) if a_layout else ""}
{descriptor("%w1", TILE_BYTES // 2 + b_layout[0], *b_layout[1:])}
setp.ne.u32 %p, {accumulate}, 0;
wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.{form} {x(0, count)},
    {"%w0" if a_layout else x(count, 4)}, %w1, %p{immediates};
wgmma.commit_group.sync.aligned;
wgmma.wait_group.sync.aligned 0;
{clear(count, 4)}"""
    if whole:
        return block_probe(name, body, registers, tile)
    return block_probe(
        name + " fractions", body, registers, tile, bound=accumulation_bound(d, a, k)
    )


def wgmma_probes():
    plain = (0, 16, 1024, 128)
    for form in expand("m64n(8|24|128)k16.(f32.f16.f16|f16.f16.f16|f32.bf16.bf16)"):
        yield wgmma(form, plain, plain, ", 1, 1, 0, 0")
        yield wgmma(form, None, (0, 2048, 1024, 128), ", -1, 1, 1", accumulate=0)
    yield wgmma("m64n256k16.f32.f16.f16", plain, (0, 16, 512, 64), ", 1, -1, 0, 0")
    for swizzle in (0, 32, 64, 128):
        # Starts inside a swizzle atom, with and without the base offset that undoes them.
        for start, base_offset in [(0, 0), (32, 0), (96, 0), (384, 0), (384, 3), (672, 5)]:
            layout = (start, 768, 1024, swizzle, base_offset)
            for transposes in (", 0, 0", ", 1, 1"):
                yield wgmma("m64n88k16.f32.f16.f16", layout, layout, ", 1, 1" + transposes)
        yield wgmma(
            "m64n40k16.f32.f16.f16", (0, 144, 400, swizzle), (0, 272, 48, swizzle), ", 1, 1, 0, 1"
        )
    narrow = (64, 16, 512, 64)
    floats = ["m64n16k8.f32.tf32.tf32", *expand("m64n16k32.(f32|f16).(e4m3|e5m2).(e4m3|e5m2)")]
    integers = expand("m64n48k32(|.satfinite).s32.(s8.s8|s8.u8|u8.u8)")
    for a_layout in (None, plain):
        yield from (wgmma(form, a_layout, narrow, ", 1, -1") for form in floats)
        yield from (wgmma(form, a_layout, narrow, "") for form in integers)
        yield wgmma("m64n16k256.s32.b1.b1.and.popc", a_layout, narrow, "")
    for form in expand("m64n8k16.(f32.f16.f16|f16.f16.f16|f32.bf16.bf16)"):
        yield wgmma(form, plain, plain, ", 1, 1, 0, 0", whole=False)
    for form in expand("m64n8(k8.f32.tf32.tf32|k32.f32.e4m3.e5m2|k32.f16.e4m3.e4m3)"):
        yield wgmma(form, plain, plain, ", 1, 1", whole=False)


def fragment_moves():
    # Each lane names a different 16-byte row.
    row = "mul.lo.u32 %t0, %thread, 37; rem.u32 %t0, %t0, 128; mad.lo.u32 %t0, %t0, 16, %tile;"
    for form in expand("m8n8.x(1|2|4)(|.trans).shared.b16"):
        vector = x(0, int(form[6]))
        for opcode, operands in [
            ("ldmatrix", f"{vector}, [%t0]"),
            ("stmatrix", f"[%t0], {vector}"),
        ]:
            body = f"{row} {opcode}.sync.aligned.{form} {operands};"
            registers = noise(form, (1, 128, 4), np.uint32)
            yield block_probe(f"{opcode}.{form}", body, registers, noise(opcode, 256))


def probes():
    floats = [form for pattern in FLOAT_MMA for form in expand(pattern)]
    exact = [form for pattern in EXACT_MMA for form in expand(pattern)]
    return [
        *fragment_moves(),
        *(mma(form, whole=True) for form in floats + exact),
        *(mma(form, whole=False) for form in floats if ".row.col." in form),
        *wgmma_probes(),
    ]
