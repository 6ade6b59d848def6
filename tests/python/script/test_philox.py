"""Counter-based random numbers, against Random123's known answers and a NumPy version."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpsmith as ws
from warpsmith import T, Tx

# Counter, key and result, from Random123's kat_vectors.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]
LOW = 0xFFFFFFFF


def philox4x32(counter, key):
    c0, c1, c2, c3, k0, k1 = np.broadcast_arrays(*map(np.uint64, [*counter, *key]))
    for _ in range(10):
        p, q = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = q >> 32 ^ c1 ^ k0, q & LOW, p >> 32 ^ c3 ^ k1, p & LOW
        k0, k1 = k0 + 0x9E3779B9 & LOW, k1 + 0xBB67AE85 & LOW
    return np.stack([c0, c1, c2, c3], axis=-1)


def philox(seed, counter):
    seed, counter = (np.asarray(x).astype("uint64") for x in (seed, counter))
    return philox4x32([counter & LOW, counter >> 32, 0, 0], [seed & LOW, seed >> 32])


def uniform(words):
    return (words >> 8) / 2**24


@pytest.mark.parametrize("counter, key, answer", KNOWN_ANSWERS)
def test_the_reference_gives_the_published_answers(counter, key, answer):
    assert philox4x32(counter, key).tolist() == answer


@T.prim_func
def words(
    Seeds: T.Buffer((64,), "uint64"),
    Counters: T.Buffer((64,), "uint64"),
    Out: T.Buffer((64, 4), "uint32"),
):
    T.device_entry()
    i = T.thread_id([64])
    Out[i, 0], Out[i, 1], Out[i, 2], Out[i, 3] = T.philox(Seeds[i], Counters[i])


def test_philox_uses_every_bit_of_the_seed_and_the_counter(device):
    seeds, counters = np.random.default_rng(0).integers(0, 2**64, (2, 64), "uint64")
    seeds[:2] = counters[:2] = 0, 2**64 - 1
    out = np.zeros((64, 4), "uint32")
    device.run(words, seeds, counters, out, arch="sm_80")
    assert out[0].tolist() == KNOWN_ANSWERS[0][2]
    assert_array_equal(out, philox(seeds, counters))


def test_it_survives_printing():
    ws.assert_structural_equal(ws.from_source(words.script()), words)


@pytest.mark.parametrize("fast_math", [False, True])
def test_rand_is_uniform_and_randn_is_normal(device, fast_math):
    @T.prim_func
    def draw(U: T.Buffer((8192,), "float32"), N: T.Buffer((8192,), "float32"), seed: T.int64):
        T.device_entry()
        i = T.cta_id([32]) * 256 + T.thread_id([256])
        U[i], N[i] = T.rand(seed, i), T.randn(seed, i)

    u, n = np.zeros((2, 8192), "float32")
    device.run(ws.compile(draw, "sm_80", fast_math=fast_math), u, n, -5)
    bits = philox(-5, np.arange(8192))
    assert_array_equal(u, uniform(bits.ravel()[:8192]))
    radius = np.sqrt(-2 * np.log((bits[:, 2] + 1) / 2**32))
    assert_allclose(n, -radius * np.cos(2 * np.pi * uniform(bits[:, 3])), atol=1e-4)
    # Kolmogorov and Smirnov's test, at a level of 1%.
    for quantiles in u, [(1 + math.erf(x / math.sqrt(2))) / 2 for x in n]:
        assert np.abs(np.sort(quantiles) - np.arange(8192) / 8192).max() < 1.63 / math.sqrt(8192)


def test_it_serves_in_tile_operands_and_vectorized_loops(device):
    seed = 2**63 + 7

    @T.prim_func
    def fill(A: T.Buffer((32, 8), "float32"), B: T.Buffer((32, 4), "float32")):
        T.device_entry()
        lane = T.thread_id([32])
        tile = Tx.cta.alloc((32, 8), "float32")
        Tx.cta.fill(tile, lambda i, j: T.rand(seed, 8 * i + j))
        Tx.cta.copy(A, tile)
        for j in T.vectorized(4):
            B[lane, j] = T.rand(seed, 4 * lane + j)

    a, b = np.zeros((32, 8), "float32"), np.zeros((32, 4), "float32")
    device.run(fill, a, b, arch="sm_80")
    expected = uniform(philox(seed, np.arange(64)).ravel())
    assert_array_equal(a.ravel(), expected)
    assert_array_equal(b.ravel(), expected[:128])


def test_a_counter_with_a_side_effect_is_evaluated_once(device):
    @T.prim_func
    def draw(Count: T.Buffer((1,), "int32"), Out: T.Buffer((4,), "uint32")):
        T.device_entry()
        T.thread_id([1])
        Out[0], Out[1], Out[2], Out[3] = T.philox(1, T.cuda.atomic_add(Count.ptr_to([0]), 1))

    count, out = np.array([9], "int32"), np.zeros(4, "uint32")
    device.run(draw, count, out, arch="sm_80")
    assert count[0] == 10
    assert_array_equal(out, philox(1, 9))


def test_the_four_words_share_their_rounds():
    # Ten rounds have 20 products, and a few more make addresses.
    assert ws.compile(words, "sm_80").ptx.count("mul.") < 30


def test_a_float_seed_is_refused():
    with pytest.raises(ws.CompileError, match=r"the seed is an integer.*float32"):
        T.rand(0.5, 1)
