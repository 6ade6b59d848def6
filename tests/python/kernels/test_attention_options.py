"""Attention's masks, lengths and users' functions, against their definitions in float64."""

import itertools

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.kernels import attention, varlen_attention

pytestmark = pytest.mark.usefixtures("few_sms")

BF16, F16 = "bfloat16", "float16"
ROUNDING = {BF16: 2**-8, F16: 2**-11}


def normal(*shape, dtype=BF16, seed=0, deviation=1):
    return np.random.default_rng([seed, *shape]).normal(0, deviation, shape).astype(dtype)


def operands(q_shape, k_shape, dtype=BF16):
    q = normal(*q_shape, dtype=dtype, deviation=2)
    return q, normal(*k_shape, dtype=dtype, seed=1), normal(*k_shape, dtype=dtype, seed=2)


def assert_request(out, lse, q, k, v, b, causal=False, window=(None, None), **options):
    """The arrays are (heads, length, head_dim), and hold request `b` and nothing else."""
    rounding = ROUNDING[q.dtype.name]
    k, v = (x.astype("float64").repeat(len(q) // len(x), axis=0) for x in (k, v))
    scores = q.astype("float64") @ k.swapaxes(1, 2) * q.shape[2] ** -0.5
    h, i, j = np.ogrid[tuple(map(slice, scores.shape))]
    if cap := options.get("softcap"):
        scores = cap * np.tanh(scores / cap)
    scores = options.get("score_mod", lambda score, *_: score)(scores, b, h, i, j)
    is_bottom_right = causal == "bottom_right" or options.get("packed")
    past = j - i - (k.shape[1] - q.shape[1] if is_bottom_right else 0)
    left, right = (np.inf if side is None else side for side in window)
    visible = (past >= -left) & (past <= (0 if causal else right))
    visible = visible & options.get("mask_mod", lambda *_: True)(b, h, i, j)
    weights = np.where(visible, np.exp(scores), 0)
    total = weights.sum(axis=2, keepdims=True)
    p = weights / np.where(total == 0, 1, total)
    # The p are rounded once, and so is the result. The cap's tanh has 11 bits or more.
    slack = 2**-11 * (cap or 0)
    bound = (2 * rounding + slack) * (p @ abs(v))
    assert (abs(out.astype("float64") - p @ v) <= bound + 1e-6 * (total > 0)).all()
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(lse, np.log(total[..., 0]), atol=1e-4 + slack)


def check_dense(call, q, k, v, lengths=None, on_device=None, **options):
    """NaN lies past the lengths. `on_device` replaces some options in the call."""
    kept = [k.shape[2]] * len(q) if lengths is None else np.clip(lengths, 0, k.shape[2])
    for b, length in enumerate(kept):
        k[b, :, length:] = v[b, :, length:] = np.nan
    given = {**options, **(on_device or {}), "out": np.full_like(q, np.nan), "return_lse": True}
    if lengths is not None:
        given["kv_lengths"] = np.int32(lengths)
    out, lse = call(attention, q, k, v, **given)
    for b, n in enumerate(kept):
        assert_request(out[b], lse[b], q[b], k[b, :, :n], v[b, :, :n], b, **options)
    return out


def run_packed(call, q, k, v, q_offsets, k_offsets, **options):
    offsets, out = (np.int32(q_offsets), np.int32(k_offsets)), np.full_like(q, np.nan)
    return call(varlen_attention, q, k, v, *offsets, out=out, return_lse=True, **options)


def check_packed(call, q_offsets, k_offsets, head_dim, dtype=BF16, **options):
    """Three tokens of NaN follow the last sequence."""
    shapes = (q_offsets[-1] + 3, 2, head_dim), (k_offsets[-1] + 3, 1, head_dim)
    q, k, v = operands(*shapes, dtype)
    q[-3:] = k[-3:] = v[-3:] = np.nan
    out, lse = run_packed(call, q, k, v, q_offsets, k_offsets, **options)
    for b in range(len(q_offsets) - 1):
        rows, keys = slice(*q_offsets[b : b + 2]), slice(*k_offsets[b : b + 2])
        o, *qkv = (x.swapaxes(0, 1) for x in (out[rows], q[rows], k[keys], v[keys]))
        assert_request(o, lse[:, rows], *qkv, b, packed=True, **options)
    for unused in slice(q_offsets[0]), slice(-3, None):
        assert not out[unused].any() and (lse[:, unused] == -np.inf).all()


BANDED = {"causal": "bottom_right", "softcap": 5.0}


@pytest.mark.parametrize(
    "length, lengths, left",
    [(150, [400, 129, 0, 37], 140), (200, [-5, 2**31 - 1, 256], 0), (130, [300], 2**40)],
)
def test_a_window_a_cap_and_lengths(call, length, lengths, left):
    q, k, v = operands((len(lengths), 2, length, 72), (len(lengths), 1, 400, 72))
    check_dense(call, q, k, v, lengths, window=(left, None), **BANDED)


def test_a_request_has_the_same_bits_in_any_batch(call):
    q, k, v = operands((3, 2, 150, 72), (3, 1, 400, 72))
    options = {"window": (200, None), "batch_invariant": True, **BANDED}
    together = check_dense(call, q, k, v, [400, 333, 20], **options)
    request = q[1:2].copy(), k[1:2, :, :340].copy(), v[1:2, :, :340].copy()
    assert check_dense(call, *request, [333], **options).tobytes() == together[1].tobytes()


@pytest.mark.parametrize("length, kv_length", [(190, 330), (380, 100)])
def test_a_window_on_both_sides_of_the_top_left_diagonal(call, length, kv_length):
    q, k, v = operands((1, 2, length, 8), (1, 2, kv_length, 8), F16)
    check_dense(call, q, k, v, window=(30, 101))


def test_functions_read_tensors_and_may_hide_any_blocks(call, device):
    def functions(slopes, labels):
        return {
            "score_mod": lambda score, b, h, i, j: score - slopes[h] * abs(i - j) / 64,
            "mask_mod": lambda b, h, i, j: (labels[b, i] == labels[b, j]) & (i != 5 + h),
        }

    slopes, labels = np.float32([0.5, 2]), np.int32(np.arange(4500) // [[300], [128]] % 14)
    labels[0, 5:200] = labels[0, 4400:] = -1
    q, k, v = operands((2, 2, 129, 24), (2, 1, 4500, 24))
    on_device = None if device.emulated else functions(ws.tensor(slopes), ws.tensor(labels))
    check_dense(call, q, k, v, on_device=on_device, **functions(slopes, labels))


PACKED = {"causal": True, "softcap": 4.0}


@pytest.mark.parametrize(
    "q_offsets, k_offsets",
    [
        ([0, 130, 131, 131, 400], [0, 130, 131, 131, 400]),
        ([7, 40, 300, 310, 330], [2, 290, 400, 400, 401]),
        ([0, 0], [0, 9]),
        ([5], [0]),
    ],
)
def test_packed_sequences(call, q_offsets, k_offsets):
    check_packed(call, q_offsets, k_offsets, 96, **PACKED)


def test_a_packed_sequence_has_the_same_bits_between_any_neighbours(call):
    q, k, v = operands((420, 2, 96), (420, 1, 96))
    own, results = slice(45, 250), []
    for filler in np.nan, 1e4:
        for x in q, k, v:
            x[:45] = x[250:] = filler
        out, lse = run_packed(call, q, k, v, *[[0, 45, 250, 420]] * 2, **PACKED)
        results.append(out[own].tobytes() + lse[:, own].tobytes())
    out, lse = run_packed(call, *(x[own].copy() for x in (q, k, v)), *[[0, 205]] * 2, **PACKED)
    assert results == [out.tobytes() + lse.tobytes()] * 2
    assert np.isfinite(lse).all()


@pytest.mark.parametrize("offsets", [[-9, 50, 2**31 - 1], [0, 140, -(2**31)], [90, 20, 100]])
def test_offsets_out_of_range_stay_inside_the_arrays(offsets):
    q, k, v = operands((140, 2, 96), (140, 1, 96))
    whole = np.full((200, 2, 96), 7, BF16)
    arrays = q, k, v, np.int32(offsets), np.int32([-7, 99, 999])
    varlen_attention(*arrays, out=whole[30:170], return_lse=True, emulate="sm_90a", **PACKED)
    assert (whole[:30] == 7).all() and (whole[170:] == 7).all()
    assert np.isfinite(whole.astype("float32")).all()


def test_wide_heads_with_a_mask_of_the_users(call):
    def mask_mod(b, h, i, j):
        return (i // 100 == j // 100) & (b != 2)

    offsets = [0, 250, 271, 290]
    check_packed(call, offsets, offsets, 200, F16, mask_mod=mask_mod)


@pytest.mark.gpu
@pytest.mark.parametrize("head_dim", [16, 48, 64, 104, 128, 136, 160, 168, 192, 256])
def test_head_sizes_on_a_gpu(head_dim):
    def call(function, *arrays, **options):
        arrays = map(ws.tensor, arrays)
        return [x.numpy() for x in function(*arrays, **{**options, "out": None})]

    q, k, v = operands((2, 4, 333, head_dim), (2, 2, 555, head_dim))
    check_dense(call, q, k, v, causal="bottom_right")


Q, K, V = operands((2, 4, 8, 64), (2, 2, 8, 64))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"causal": "top_left"}, "False, True or 'bottom_right'"),
        ({"window": 5}, "a pair"),
        ({"window": (-1, 0)}, "or None for no limit, not -1"),
        ({"window": (1.5, 0)}, "a number of keys"),
        ({"softcap": 0}, "'softcap' must be positive"),
        ({"softcap": np.nan}, "'softcap' must be positive"),
        ({"kv_lengths": np.int64([1, 2])}, r"int32 of shape \(2,\), but is int64"),
        ({"kv_lengths": np.int32([1])}, r"of shape \(1,\)"),
        ({"score_mod": 3}, "must be a function"),
        ({"mask_mod": lambda i, j: i > j}, r"\(b, h, i, j\)"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(ws.ArgumentError, match=message):
        attention(Q, K, V, emulate="sm_90a", **options)


@pytest.mark.parametrize(
    "arrays, message",
    [
        ((Q, K, V, np.int32([0]), np.int32([0])), r"\(tokens, heads, head_dim\)"),
        *(
            ((Q[0], Q[1], Q[1], *offsets), "must both be int32")
            for offsets in itertools.permutations(
                [np.int32([0, 4]), np.int32([0]), np.int64([0])], 2
            )
        ),
    ],
)
def test_bad_packed_arrays_are_refused(arrays, message):
    with pytest.raises(ws.ArgumentError, match=message):
        varlen_attention(*arrays, emulate="sm_90a")
