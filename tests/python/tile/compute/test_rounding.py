"""Results are compared bit for bit with exact arithmetic that is rounded once."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from warpsmith import Tx

MODES = ["rn", "rz", "rm", "rp"]


def rounded(exact, dtype, mode):
    nearest = exact.astype(dtype)
    value = nearest.astype(exact.dtype)
    below = np.where(value > exact, np.nextafter(nearest, np.array(-np.inf, dtype)), nearest)
    above = np.where(value < exact, np.nextafter(nearest, np.array(np.inf, dtype)), nearest)
    return {"rm": below, "rp": above, "rz": np.where(exact < 0, above, below)}.get(mode, nearest)


def numbers(count, columns):
    """Few enough digits that float64 holds a product and a sum exactly, and too many for float32."""
    digits = np.random.default_rng(0).integers(-(2**23), 2**23, (count, 32, columns))
    return (digits * 2.0 ** np.arange(-20, -20 - 3 * count, -3)[:, None, None]).astype("float32")


@pytest.mark.parametrize("arch, columns", [(None, 4), ("sm_100a", 4), ("sm_100a", 3)])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_arithmetic_rounds_as_asked_on_every_path(workbench, mode, arch, columns):
    a, b, c = numbers(3, columns)
    x, y, z = (each.astype("float64") for each in (a, b, c))
    with workbench(32) as bench:
        A, B, C = map(bench.local, (a, b, c))
        results = [bench.local(a) for _ in range(5)]
        for op, result in zip((Tx.add, Tx.sub, Tx.mul, Tx.fdiv), results, strict=False):
            op(result, A, B, rounding_mode=mode)
        Tx.fma(results[4], A, B, C, rounding_mode=mode)
    calls = bench.run(arch)
    for result, exact in zip(results, (x + y, x - y, x * y, x / y, x * y + z), strict=True):
        assert_array_equal(bench[result], rounded(exact, "float32", mode))
    for call in calls:
        packs = arch == "sm_100a" and columns == 4 and call.op != "fdiv"
        assert call.instructions.get(f"{call.op}.{mode or 'rn'}.f32x2") == (2 if packs else None)


@pytest.mark.parametrize("fast_math, opcode", [(False, "mul.rn.f32x2"), (True, "mul.rn.ftz.f32x2")])
def test_only_fast_math_flushes_subnormals_in_pairs(workbench, fast_math, opcode):
    x = np.full((1, 2), 2.0**-126, "float32")
    with workbench(1) as bench:
        X = bench.local(x)
        Tx.mul(X, X, 0.5)
    [call] = bench.run("sm_100a", fast_math)
    assert_array_equal(bench[X], 0 * x if fast_math else x / 2)
    assert opcode in call.instructions


@pytest.mark.parametrize("mode", MODES)
def test_casts_round_as_asked(workbench, mode):
    [x] = numbers(1, 4)
    long = x.astype("float64") * (1 + 2**-30)
    whole = (long * 2**27).astype("int32")
    cases = [
        (x, "float16"),
        (x, "bfloat16"),
        (long, "float32"),
        (long, "float16"),
        (whole, "float32"),
    ]
    with workbench(32) as bench:
        results = [bench.local(np.zeros(x.shape, dtype)) for _, dtype in [*cases, (x, "int32")]]
        for result, source in zip(results, [*(each for each, _ in cases), x], strict=True):
            Tx.cast(result, bench.local(source), rounding_mode=mode)
    bench.run()
    for result, (source, dtype) in zip(results, cases, strict=False):
        assert bench[result].tobytes() == rounded(source.astype("float64"), dtype, mode).tobytes()
    assert_array_equal(
        bench[results[-1]], {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}[mode](x)
    )


def test_halves_and_square_roots_round_as_asked(workbench):
    a, b = np.abs(numbers(2, 2)).astype("float16")
    with workbench(32) as bench:
        A, B = bench.local(a), bench.local(b)
        Tx.mul(B, A, B, rounding_mode="rp")
        Tx.sqrt(A, rounding_mode="rm")
    bench.run()
    assert_array_equal(bench[B], rounded(a.astype("float64") * b, "float16", "rp"))
    assert_array_equal(bench[A], rounded(np.sqrt(a.astype("float64")), "float16", "rm"))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_every_half_saturates_to_fp8_alike_in_pairs_and_alone(workbench, dtype):
    halves = np.arange(2**16, dtype="uint16").view("float16").reshape(1024, 64)
    with workbench(1024) as bench:
        source = bench.local(halves)
        paired, single = (bench.local(np.zeros(halves.shape, dtype)) for _ in range(2))
        Tx.cast(paired, source)
        for part in (slice(0, 63), slice(63, 64)):
            Tx.cast(single[part], source[part])
    bench.run()
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(invalid="ignore"):
        expected = halves.astype("float32").clip(-largest, largest).astype(dtype).astype("float32")
    assert_array_equal(bench[paired].astype("float32"), expected)
    assert_array_equal(bench[single].astype("float32"), expected)


@pytest.mark.parametrize("arch", [None, "sm_100a"])
def test_float4_is_packed_two_to_a_byte(workbench, arch):
    x = np.linspace(-7, 7, 256, dtype="float32").reshape(32, 8)
    with workbench(32) as bench:
        packed = bench.local(np.zeros((32, 4), "uint8"))
        Tx.cast(packed.view("float4_e2m1fn"), bench.local(x))
    [call] = bench.run(arch)
    codes = x.astype(ml_dtypes.float4_e2m1fn).view("uint8")
    assert_array_equal(bench[packed], codes[:, ::2] | codes[:, 1::2] << 4)
    assert ("cvt.rn.satfinite.e2m1x2.f32" in call.instructions) == (arch == "sm_100a")


@pytest.mark.parametrize(
    "call, reason",
    [
        (lambda X: Tx.exp(X, rounding_mode="rz"), "exp is not correctly rounded"),
        (lambda X: Tx.add(X, X, X, rounding_mode="nearest"), '"rn" or "rz" or "rm" or "rp"'),
        (
            lambda X: Tx.cast(X.view("float8_e5m2")[0:4], X, rounding_mode="rz"),
            "only by rounding to nearest",
        ),
    ],
)
def test_a_mode_that_cannot_be_honoured_is_refused(refusal, draw, call, reason):
    with refusal(reason) as bench:
        call(bench.local(draw((128, 4))))
