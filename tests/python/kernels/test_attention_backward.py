"""Attention's gradients against their definition in float64."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.kernels import AttentionBackward, attention_backward, varlen_attention_backward
from warpsmith.ops import DeviceInfo, dense

pytestmark = pytest.mark.usefixtures("few_sms")

BF16, F16 = "bfloat16", "float16"
ROUNDING = {BF16: 2**-8, F16: 2**-11}


def operands(q_shape, k_shape, dtype=BF16):
    """The gradient of the output, and q, k and v."""
    rng = np.random.default_rng([*q_shape, *k_shape])
    return [rng.normal(size=shape).astype(dtype) for shape in (q_shape, q_shape, k_shape, k_shape)]


def differentiate(b, grad, q, k, v, grad_lse=0, causal=False, window=(None, None), **options):
    """For request `b`, in arrays of (heads, length, head_dim): out, lse, and each gradient with a
    bound on its error."""
    dtype, group = q.dtype, len(q) // len(k)
    grad, q = grad.astype("float64"), q.astype("float64")
    k, v = (x.astype("float64").repeat(group, axis=0) for x in (k, v))
    scale, cap = options.get("scale", q.shape[2] ** -0.5), options.get("softcap")
    products = q @ k.swapaxes(1, 2)
    h, i, j = np.ogrid[tuple(map(slice, products.shape))]

    def scores_of(products):
        scores = cap * np.tanh(products * scale / cap) if cap else products * scale
        return options.get("score_mod", lambda score, *_: score)(scores, b, h, i, j)

    is_bottom_right = causal == "bottom_right" or options.get("packed")
    past = j - i - (k.shape[1] - q.shape[1] if is_bottom_right else 0)
    left, right = (np.inf if side is None else side for side in window)
    visible = (past >= -left) & (past <= (0 if causal else right))
    visible = visible & options.get("mask_mod", lambda *_: True)(b, h, i, j)
    with np.errstate(all="ignore"):
        weights = np.where(visible, np.exp(scores_of(products)), 0)
        slope = (scores_of(products + 1e-6) - scores_of(products - 1e-6)) / 2e-6
        total = weights.sum(axis=2, keepdims=True)
        p, lse = np.nan_to_num(weights / total), np.log(total[..., 0])
    out = (p @ v).astype(dtype)
    delta = ((grad * out).sum(axis=2) - grad_lse)[..., None]
    ds = p * (grad @ v.swapaxes(1, 2) - delta) * np.where(p > 0, slope, 0)

    def product(a, x, summed):
        # P, dS and the result are each rounded. The cap's tanh has 11 bits or more.
        bound = (3 * ROUNDING[dtype.name] + 2**-11 * (cap or 0)) * (abs(a) @ abs(x))
        bound += 2e-5 * ((p.swapaxes(1, 2) if summed else p) > 0).any(axis=2, keepdims=True)
        pair = a @ x, bound
        return (
            [y.reshape(len(y) // group, group, *y.shape[1:]).sum(1) for y in pair]
            if summed
            else pair
        )

    ds_t, p_t = ds.swapaxes(1, 2), p.swapaxes(1, 2)
    return out, lse, [product(ds, k, False), product(ds_t, q, True), product(p_t, grad, True)]


def assert_within(actual, expected, bound):
    """Where no pair is visible, the bound is 0."""
    assert (abs(actual.astype("float64") - expected) <= bound).all()


def check_dense(call, grad, q, k, v, lengths=None, on_device=None, grad_lse=None, **options):
    """NaN lies past the lengths. `on_device` replaces some options in the call."""
    kept = [k.shape[2]] * len(q) if lengths is None else np.clip(lengths, 0, k.shape[2])
    out, lse, expected = np.empty_like(q), np.empty(q.shape[:3], "float32"), []
    for b, n in enumerate(kept):
        k[b, :, n:] = v[b, :, n:] = np.nan
        request = grad[b], q[b], k[b, :, :n], v[b, :, :n], 0 if grad_lse is None else grad_lse[b]
        out[b], lse[b], gradients = differentiate(b, *request, **options)
        expected.append(gradients)
    given = {**options, **(on_device or {}), "grad_lse": grad_lse}
    given["kv_lengths"] = None if lengths is None else np.int32(lengths)
    dq, dk, dv = results = call(attention_backward, grad, q, k, v, out, lse, **given)
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in (q, k, v)]
    for b, n in enumerate(kept):
        for actual, wanted in zip((dq[b], dk[b, :, :n], dv[b, :, :n]), expected[b], strict=True):
            assert_within(actual, *wanted)
        assert not dk[b, :, n:].any() and not dv[b, :, n:].any()
    return results


def check_packed(call, q_offsets, k_offsets, head_dim, dtype=BF16, poisoned=None, **options):
    """The tokens outside every sequence hold NaN, and so does the sequence `poisoned`."""
    shapes = (q_offsets[-1] + 3, 2, head_dim), (k_offsets[-1] + 3, 1, head_dim)
    data = operands(*shapes, dtype)
    grad, q, k, v, out = (np.full_like(x, np.nan) for x in (*data, data[0]))
    lse, expected = np.full((2, len(q)), np.nan, "float32"), []
    for b in {*range(len(q_offsets) - 1)} - {poisoned}:
        rows, keys = slice(*q_offsets[b : b + 2]), slice(*k_offsets[b : b + 2])
        for x, source, part in zip((grad, q, k, v), data, (rows, rows, keys, keys), strict=True):
            x[part] = source[part]
        request = (x.swapaxes(0, 1) for x in (grad[rows], q[rows], k[keys], v[keys]))
        o, lse[:, rows], gradients = differentiate(b, *request, packed=True, **options)
        out[rows] = o.swapaxes(0, 1)
        expected.append(((rows, keys, keys), gradients))
    offsets = np.int32(q_offsets), np.int32(k_offsets)
    results = call(varlen_attention_backward, grad, q, k, v, out, lse, *offsets, **options)
    for parts, gradients in expected:
        for actual, part, wanted in zip(results, parts, gradients, strict=True):
            assert_within(actual[part].swapaxes(0, 1), *wanted)
    for x, first in zip(results, (q_offsets[0], k_offsets[0], k_offsets[0]), strict=True):
        assert not x[:first].any() and not x[-3:].any()


@pytest.mark.parametrize(
    "batches, heads, kv_heads, length, kv_length",
    [(1, 1, 1, 1, 1), (1, 2, 2, 257, 257), (2, 4, 2, 70, 300), (1, 3, 3, 200, 129)],
)
def test_any_length_and_grouping_of_heads(call, batches, heads, kv_heads, length, kv_length):
    arrays = operands((batches, length, heads, 128), (batches, kv_length, kv_heads, 128))
    check_dense(call, *(x.transpose(0, 2, 1, 3) for x in arrays), causal=True)


@pytest.mark.parametrize("length, kv_length", [(500, 77), (300, 130)])
def test_few_keys_are_shared_among_ctas(call, length, kv_length):
    grad, q, k, v = operands((1, 6, length, 64), (1, 1, kv_length, 64), F16)
    grad_lse = np.random.default_rng(0).normal(size=q.shape[:3]).astype("float32")
    check_dense(call, grad, q, k, v, grad_lse=grad_lse, scale=0.2, deterministic=True)


def test_float16_keeps_the_small_weights_of_a_long_row(call):
    grad, q, k, v = operands((1, 8, 130, 64), (1, 1, 20, 64), F16)
    grad *= 2**10  # as loss scaling does
    out, lse, gradients = differentiate(0, grad[0], q[0], k[0], v[0], scale=0.05)
    # These keys are a small part of each row, as when a sequence is shared among GPUs.
    arrays = grad, q, k, v, out[None], np.float32(lse[None] + np.log(2**12))
    options = {"grad_lse": np.zeros_like(arrays[5]), "scale": 0.05, "deterministic": True}
    for actual, wanted in zip(call(attention_backward, *arrays, **options), gradients, strict=True):
        assert_within(actual[0].astype("float64") * 2**12, *wanted)


@pytest.mark.parametrize(
    "length, lengths, left", [(150, [400, 129, 0, 37], 140), (200, [-5, 2**31 - 1, 256], 0)]
)
def test_a_window_a_cap_and_lengths(call, length, lengths, left):
    arrays = operands((len(lengths), 2, length, 72), (len(lengths), 1, 400, 72))
    check_dense(call, *arrays, lengths, causal="bottom_right", window=(left, None), softcap=3.0)


def test_functions_read_tensors_and_may_hide_any_blocks(call, device):
    def functions(slopes, labels):
        return {
            # The score and its slope are infinite on some hidden pairs.
            "score_mod": lambda score, b, h, i, j: score * abs(score) * slopes[h] / (1.0 + i - j),
            "mask_mod": lambda b, h, i, j: (labels[b, i] == labels[b, j]) & (i >= j + h),
        }

    slopes, labels = np.float32([0.5, 1]), np.int32(np.arange(530) // [[150], [128]] % 2)
    on_device = None if device.emulated else functions(ws.tensor(slopes), ws.tensor(labels))
    arrays = operands((2, 2, 530, 24), (2, 1, 500, 24))
    check_dense(call, *arrays, on_device=on_device, **functions(slopes, labels))


PACKED = {"causal": True, "score_mod": lambda score, b, h, i, j: score - (i - j) * (h + b) / 64}


@pytest.mark.parametrize(
    "q_offsets, k_offsets, poisoned",
    [
        ([0, 130, 131, 131, 200, 400], [0, 130, 131, 131, 200, 400], 3),
        ([7, 40, 300, 310, 330], [2, 290, 400, 400, 401], None),
        ([0, 0], [0, 390], None),
        ([5], [390], None),
    ],
)
def test_packed_sequences(call, q_offsets, k_offsets, poisoned):
    check_packed(call, q_offsets, k_offsets, 96, poisoned=poisoned, deterministic=True, **PACKED)


@pytest.mark.parametrize("offsets", [[-9, 50, 2**31 - 1], [0, 140, -(2**31)], [90, 20, 100]])
def test_offsets_out_of_range_stay_inside_the_arrays(offsets):
    grad, q, k, v = operands((140, 2, 96), (390, 1, 96))
    arrays = grad, q, k, v, q, np.full((2, 140), 9, "float32"), np.int32(offsets)
    options = {"emulate": "sm_90a", "deterministic": True, **PACKED}
    for x in varlen_attention_backward(*arrays, np.int32([-7, 99, 999]), **options):
        assert np.isfinite(x.astype("float32")).all()


def test_wide_heads_with_a_mask_of_the_users(call):
    def mask_mod(b, h, i, j):
        return (i // 100 == j // 100) & (b != 2)

    offsets = [0, 250, 271, 290]
    check_packed(call, offsets, offsets, 168, F16, mask_mod=mask_mod)


def emulated(op, *arrays):
    """A function from the emulator's seed to the gradients, which start as NaN."""
    inputs = *(dense(x.shape, x.dtype.name) for x in arrays), None, 0.0, *[None] * 4
    specs = op.infer(*inputs)
    config = next(op.configs(DeviceInfo("sm_90a", 5), *inputs, *(dense(*spec) for spec in specs)))
    compiled = ws.compile(op.build(config), "sm_90a")

    def run(seed):
        gradients = [np.full(shape, np.nan, dtype) for shape, dtype in specs]
        compiled.emulate(*arrays, 0.0, *gradients, seed=seed)
        return gradients

    return run


def test_deterministic_gradients_have_the_same_bits_on_any_schedule():
    grad, q, k, v = operands((1, 2, 256, 8), (1, 1, 640, 8))
    # The keys' contributions cancel, so that the order of the additions shows in 16 bits.
    k[0, 0, 256:384], v[0, 0, 256:384] = k[0, 0, :128], -v[0, 0, :128] * 2**14
    v[0, 0, :128] *= 2**14
    arrays = grad, q, k, v, np.zeros_like(q), np.full(q.shape[:3], 6, "float32")

    def outcomes(deterministic):
        run = emulated(AttentionBackward(deterministic=deterministic), *arrays)
        return len({b"".join(x.tobytes() for x in run(seed)) for seed in range(3)})

    assert outcomes(True) == 1 < outcomes(False)


@pytest.mark.parametrize("length, kv_length", [(0, 50), (50, 0)])
def test_no_queries_or_no_keys_give_zeros(length, kv_length):
    grad, q, k, v = operands((2, 2, length, 128), (2, 1, kv_length, 128))
    lse = np.zeros(q.shape[:3], "float32")
    gradients = emulated(AttentionBackward(), grad, q, k, v, q, lse)(0)
    assert [(x.shape, x.any()) for x in gradients] == [(x.shape, False) for x in (q, k, v)]


@pytest.mark.gpu
@pytest.mark.parametrize("head_dim", [16, 64, 104, 136, 256])
def test_head_sizes_on_a_gpu(head_dim):
    def call(function, *arrays, **options):
        return [x.numpy() for x in function(*map(ws.tensor, arrays), **options)]

    arrays = operands((2, 4, 333, head_dim), (2, 2, 555, head_dim))
    check_dense(call, *arrays, window=(300, 20))


GRAD, Q, K, V = operands((2, 4, 8, 64), (2, 2, 8, 64))
LSE = np.zeros((2, 4, 8), "float32")


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"grad": GRAD[:1]}, r"'grad' must be bfloat16 of shape \(2, 4, 8, 64\)"),
        ({"out": Q.astype("float32")}, "'out' must be bfloat16"),
        ({"lse": LSE[..., None]}, r"'lse' must be float32 of shape \(2, 4, 8\)"),
        ({"grad_lse": LSE.astype("float64")}, "'grad_lse' must be float32"),
        ({"grad": np.zeros((2, 4, 64, 8), BF16).swapaxes(2, 3)}, "the rows of 'grad'"),
        ({"causal": "top_left"}, "False, True or 'bottom_right'"),
        ({"kv_lengths": np.int32([1])}, r"of shape \(1,\)"),
        ({"emulate": "sm_80"}, "needs sm_90a"),
    ],
)
def test_bad_input_is_refused(changes, message):
    arguments = {"grad": GRAD, "q": Q, "k": K, "v": V, "out": Q, "lse": LSE, "emulate": "sm_90a"}
    with pytest.raises(ws.ArgumentError, match=message):
        attention_backward(**arguments | changes)


def test_a_row_whose_lse_is_too_large_gives_nan_unless_it_is_unused(call):
    """Its P cannot be recomputed: every weight would come out as 1."""
    grad, q, k, v = operands((1, 1, 9, 64), (1, 1, 9, 64))
    unused = grad.copy()
    unused[0, 0, 4] = 0
    out, lse, expected = differentiate(0, unused[0], q[0], k[0], v[0])
    out, lse = out[None].copy(), np.float32(lse[None])
    lse[0, 0, 4] = -1e9
    for actual, wanted in zip(
        call(attention_backward, unused, q, k, v, out, lse), expected, strict=True
    ):
        assert_within(actual[0], *wanted)
    dq, dk, dv = (x.astype("float32") for x in call(attention_backward, grad, q, k, v, out, lse))
    assert np.isnan(dq[0, 0, 4]).all() and np.isnan(dk).all() and np.isnan(dv).all()
