"""Attention against its definition in float64."""

import re

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.kernels import Attention, attention
from warpsmith.ops import DeviceInfo, dense

pytestmark = pytest.mark.usefixtures("few_sms")

BF16, F16 = "bfloat16", "float16"
ROUNDING = {BF16: 2**-8, F16: 2**-11}


def normal(*shape, dtype=BF16, seed=0, deviation=1):
    return np.random.default_rng([seed, *shape]).normal(0, deviation, shape).astype(dtype)


def operands(batches, heads, kv_heads, length, kv_length, head_dim, dtype=BF16):
    q = normal(batches, heads, length, head_dim, dtype=dtype, deviation=2)
    k, v = (normal(batches, kv_heads, kv_length, head_dim, dtype=dtype, seed=i) for i in (1, 2))
    return q, k, v


def compiled(length, head_dim, causal=False):
    op, x = Attention(causal), dense((1, 1, length, head_dim), BF16)
    config = next(op.configs(DeviceInfo.of_target("sm_90a"), x, x, x, 0, *[None] * 4, x))
    return ws.compile(op.build(config), "sm_90a")


def assert_attends(actual, q, k, v, causal=False, scale=None):
    assert (actual.dtype, actual.shape) == (q.dtype, q.shape)
    k, v = (x.astype("float64").repeat(q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q.astype("float64") @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    p = np.exp(scores - scores.max(axis=3, keepdims=True))
    p /= p.sum(axis=3, keepdims=True)
    # The p are rounded once, and so is the result.
    bound = 2 * ROUNDING[q.dtype.name] * (p @ abs(v)) + 1e-6
    np.testing.assert_array_less(abs(actual.astype("float64") - p @ v), bound)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "batches, heads, kv_heads, length, kv_length, head_dim",
    [
        (1, 1, 1, 1, 1, 128),
        (2, 2, 1, 256, 256, 128),
        (1, 3, 3, 301, 301, 128),
        (3, 4, 2, 17, 17, 128),
        (2, 6, 2, 1, 200, 64),
        (1, 6, 2, 50, 90, 128),
        (1, 2, 1, 70, 515, 128),
        (1, 2, 2, 400, 129, 128),
        (1, 3, 1, 555, 555, 64),
        (2, 3, 3, 130, 50, 64),
    ],
)
def test_any_length_and_grouping_of_heads(
    call, batches, heads, kv_heads, length, kv_length, head_dim, causal
):
    q, k, v = operands(batches, heads, kv_heads, length, kv_length, head_dim)
    assert_attends(call(attention, q, k, v, causal, out=np.full_like(q, np.nan)), q, k, v, causal)


def test_warpgroups_may_run_without_ping_pong(call):
    q, k, v = operands(1, 1, 1, 2048, 2048, 128)
    assert_attends(call(attention, q, k, v, causal=True), q, k, v, causal=True)


def test_float16_with_a_scale_of_its_own(call):
    q, k, v = operands(1, 4, 2, 250, 250, 64, F16)
    assert_attends(call(attention, q, k, v, causal=True, scale=0.3), q, k, v, True, 0.3)


@pytest.mark.parametrize("slope", [-3, -0.03, 3])
def test_scores_that_climb_or_fall_from_block_to_block(call, slope):
    q, k, v = operands(1, 1, 1, 250, 700, 64, F16)
    q[..., 0], k[..., 0] = 8, slope * np.arange(700)
    assert_attends(call(attention, q, k, v, causal=True), q, k, v, causal=True)


def test_a_row_keeps_its_bits_when_its_neighbours_outgrow_their_first_block(call):
    q, k, v = operands(1, 1, 1, 130, 500, 128)
    q[..., 0], k[..., 0] = 1, -np.arange(500) / 8
    calm = call(attention, q, k, v)
    q[:, :, ::2, 0] = 64
    steep = call(attention, q, k, v)
    assert_attends(steep, q, k, v)
    assert steep[:, :, 1::2].tobytes() == calm[:, :, 1::2].tobytes()


def test_heads_may_be_interleaved_in_memory(call):
    q, k, v, out = (normal(2, 150, 3, 128, seed=i).transpose(0, 2, 1, 3) for i in range(4))
    assert_attends(call(attention, q, k, v, out=out), q, k, v)


@pytest.mark.parametrize("length", [1, 20])
def test_short_grouped_heads_may_be_interleaved_too(call, length):
    q, out = (normal(2, length, 4, 64, seed=i).transpose(0, 2, 1, 3) for i in range(2))
    _, k, v = operands(2, 4, 2, length, 70, 64)
    assert_attends(call(attention, q, k, v, out=out), q, k, v)


def test_keys_may_be_broadcast_over_the_batch(call):
    q, k, v = operands(3, 2, 2, 40, 40, 128)
    k, v = (np.broadcast_to(x[:1], x.shape) for x in (k, v))
    assert_attends(call(attention, q, k, v), q, k, v)


def test_rows_after_the_last_query_are_left_alone():
    q, k, v = operands(1, 2, 2, 100, 100, 128)
    whole = np.full((1, 2, 128, 128), 7, BF16)
    attention(q, k, v, out=whole[:, :, :100], emulate="sm_90a")
    assert_attends(whole[:, :, :100], q, k, v)
    assert (whole[:, :, 100:] == 7).all()


def test_no_queries_give_an_empty_result():
    assert attention(*operands(2, 2, 1, 0, 0, 64), emulate="sm_90a").shape == (2, 2, 0, 64)


@pytest.mark.parametrize("head_dim, length", [(128, 256), (64, 555), (128, 2048)])
@pytest.mark.parametrize("causal", [False, True])
def test_the_assembler_neither_spills_nor_serialises(head_dim, length, causal):
    resources = compiled(length, head_dim, causal).resources
    assert (resources.spill_bytes, resources.warnings) == (0, [])


Q, K, V = operands(2, 4, 2, 8, 8, 64)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"k": K.astype(F16)}, "hold bfloat16, float16 and bfloat16"),
        ({"q": Q[0]}, r"but they are \(4, 8, 64\)"),
        ({"v": V[:, :, :7]}, r"and \(2, 2, 7, 64\)"),
        ({"q": Q[..., :36], "k": K[..., :36], "v": V[..., :36]}, "from 8 to 256, not 36"),
        ({"q": Q[:, :3]}, "the 3 heads of 'q' cannot share the 2"),
        ({"k": K[:, :, :0], "v": V[:, :, :0]}, "no key"),
        (
            {"v": normal(2, 2, 8, 65)[..., 1:]},
            "rows of 'v' must be contiguous and start at multiples of 16",
        ),
        ({"k": K[:, :, ::-1]}, "rows of 'k' .* in rising order"),
        ({"out": Q}, "'out' overlaps 'q'"),
        ({"out": np.empty_like(K)}, r"'out' must be bfloat16 of shape \(2, 4, 8, 64\)"),
        ({"scale": -1.0}, "positive"),
        ({"scale": 1e39}, "1e-38 to 1e38"),
    ],
)
def test_a_refusal_says_what_is_wrong(arguments, message):
    with pytest.raises(ws.ArgumentError, match=message):
        attention(**{"q": Q, "k": K, "v": V, "emulate": "sm_90a", **arguments})


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("length, head_dim", [(150, 128), (192, 64)])
@pytest.mark.parametrize(
    "dtype, magnitude, scale",
    [(F16, 2.0**11, None), (BF16, 2.0**58, None), (BF16, 2.0**58, 1e30), (F16, 1.0, 1e9)],
)
def test_large_finite_scores(call, dtype, magnitude, scale, length, head_dim, causal):
    # Small integers times a power of two, so that float32 holds each score exactly and ties stay.
    rng = np.random.default_rng(head_dim)
    q, k = (rng.integers(-9, 10, (1, 1, n, head_dim)) * magnitude for n in (length, 300))
    q[:, :, ::3] /= magnitude  # A warp then has rows of both kinds.
    q[:, :, 1], k[..., 0] = -np.eye(head_dim)[0] * magnitude, abs(k[..., 0]) + magnitude
    q, k, v = q.astype(dtype), k.astype(dtype), normal(1, 1, 300, head_dim, dtype=dtype)
    assert_attends(call(attention, q, k, v, causal, scale=scale), q, k, v, causal, scale)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("offset", [2**16, 2**22])
def test_small_differences_between_large_scores_still_count(call, offset, sign):
    q, k = np.zeros((1, 1, 8, 64), F16), np.zeros((1, 1, 500, 64), F16)
    q[..., 0], k[..., 0] = 128 * sign, offset / 128
    q[..., 1], k[..., 1] = np.arange(-4, 4), np.arange(-250, 250) // 32
    v = normal(1, 1, 500, 64, dtype=F16)
    assert_attends(call(attention, q, k, v, scale=1.0), q, k, v, scale=1.0)


def test_the_stage_of_q_is_released_after_a_proxy_fence():
    ptx = compiled(128, 64).ptx
    order = " ".join(re.findall(r"ldmatrix|fence\.proxy\.async|mbarrier\.arrive", ptx))
    assert "ldmatrix fence.proxy.async mbarrier.arrive" in order
    assert "ldmatrix mbarrier.arrive" not in order


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_scores_of_every_size_rise_and_tie_across_blocks(call, dtype):
    """Row i has scores near +-2 ** (i // 2), in steps of a few units in their last place."""
    rng = np.random.default_rng(0)
    q, k = np.zeros((1, 1, 58, 64)), np.zeros((1, 1, 500, 64))
    q[..., :2] = (2.0 ** (np.arange(58) // 2 - 14) * np.resize([1, -1], 58))[:, None]
    k[..., 0], k[..., 1] = 2**14, (rng.integers(-2, 3, 500) - np.arange(-250, 250) // 128) / 2**8
    q, k, v = q.astype(dtype), k.astype(dtype), normal(1, 1, 500, 64, dtype=dtype)
    assert_attends(call(attention, q, k, v, scale=37.0), q, k, v, scale=37.0)
