"""A Llama's other kernels, as PyTorch operators: RoPE, the cache's append, SwiGLU and the loss.

`QKV` holds each token's query heads, then its key heads and its value heads. Token t takes its
angles from row t modulo their number, so that sequences may share them.
"""

from __future__ import annotations

import math

import torch

from warpsmith import T, Tx
from warpsmith.torch import custom_op

THREADS = 128
COLUMNS = 8 * THREADS  # that a CTA takes of a long row


@T.func
def overlap_launches():
    """Lets the next kernel begin, and waits for the previous one. Decoding gains from that."""
    T.launch_options(programmatic=True)
    T.ptx.griddepcontrol.launch_dependents()
    T.ptx.griddepcontrol.wait()


@T.func
def rotate(dst, src, cos, sin, token, sign):
    """Element j of each of a token's heads turns with element j + size / 2."""
    shape = T.meta_var((src.shape[0], src.shape[1] // 2))
    left, right = (slice(None), slice(0, shape[1])), (slice(None), slice(shape[1], None))
    x, y, out = [Tx.cta.alloc(shape, src.dtype) for _ in range(3)]
    c, s = [Tx.cta.alloc(shape, cos.dtype) for _ in range(2)]
    Tx.cta.copy(x, src[left])
    Tx.cta.copy(y, src[right])
    Tx.cta.copy(c, cos[left], src_rows=lambda _: token % cos.shape[0])
    Tx.cta.copy(s, sin[left], src_rows=lambda _: token % cos.shape[0])
    Tx.cta.map(out, lambda x, y, c, s: T.f32(x) * c - sign * T.f32(y) * s, x, y, c, s)
    Tx.cta.copy(dst[left], out)
    Tx.cta.map(out, lambda x, y, c, s: T.f32(y) * c + sign * T.f32(x) * s, x, y, c, s)
    Tx.cta.copy(dst[right], out)


@T.func
def move(dst, src):
    tile = Tx.cta.alloc(src.shape, src.dtype)
    Tx.cta.copy(tile, src)
    Tx.cta.copy(dst, tile)


def heads_like(count):
    """Allocates (tokens, count(heads, kv_heads), size)."""

    def allocate(first, *_, heads, kv_heads, size):
        return first.new_empty(len(first), count(heads, kv_heads), size)

    return allocate


QUERIES, KEYS = heads_like(lambda heads, _: heads), heads_like(lambda _, kv_heads: kv_heads)


@custom_op(outputs={"QKV": heads_like(lambda heads, kv_heads: heads + 2 * kv_heads)})
@T.jit
def rope_backward(
    Q: T.Buffer(("tokens", heads, size), "dtype"),
    K: T.Buffer(("tokens", kv_heads, size), "dtype"),
    V: T.Buffer(("tokens", kv_heads, size), "dtype"),
    cos: T.Buffer(("angles", size), "angle_dtype"),
    sin: T.Buffer(("angles", size), "angle_dtype"),
    QKV: T.Buffer(("tokens", heads + 2 * kv_heads, size), "dtype"),
    *,
    heads: T.constexpr,
    kv_heads: T.constexpr,
    size: T.constexpr,
    dtype: T.constexpr,
    angle_dtype: T.constexpr,
):
    T.device_entry()
    (token, part), _ = T.cta_id([tokens, 3]), T.thread_id([THREADS])
    if part == 0:
        rotate(QKV.sub[token, :heads], Q.sub[token], cos, sin, token, -1)
    elif part == 1:
        rotate(QKV.sub[token, heads : heads + kv_heads], K.sub[token], cos, sin, token, -1)
    else:
        move(QKV.sub[token, heads + kv_heads :], V.sub[token])


@custom_op(
    outputs={"Q": QUERIES, "K": KEYS, "V": KEYS},
    backward=lambda grads, _, qkv, cos, sin, **sizes: (
        rope_backward(*grads, cos, sin, **sizes),
        None,
        None,
    ),
)
@T.jit
def rope(
    QKV: T.Buffer(("tokens", heads + 2 * kv_heads, size), "dtype"),
    cos: T.Buffer(("angles", size), "angle_dtype"),
    sin: T.Buffer(("angles", size), "angle_dtype"),
    Q: T.Buffer(("tokens", heads, size), "dtype"),
    K: T.Buffer(("tokens", kv_heads, size), "dtype"),
    V: T.Buffer(("tokens", kv_heads, size), "dtype"),
    *,
    heads: T.constexpr,
    kv_heads: T.constexpr,
    size: T.constexpr,
    dtype: T.constexpr,
    angle_dtype: T.constexpr,
):
    T.device_entry()
    (token, part), _ = T.cta_id([tokens, 3]), T.thread_id([THREADS])
    split(part, QKV.sub[token], Q.sub[token], K.sub[token], V.sub[token], cos, sin, token)


@T.func
def split(part, qkv, q, k, v, cos, sin, token):
    """One of three CTAs moves a token's queries, keys or values."""
    heads, kv_heads = T.meta_var((q.shape[0], k.shape[0]))
    if part == 0:
        rotate(q, qkv.sub[:heads], cos, sin, token, 1)
    elif part == 1:
        rotate(k, qkv.sub[heads : heads + kv_heads], cos, sin, token, 1)
    else:
        move(v, qkv.sub[heads + kv_heads :])


@custom_op(outputs={"Q": QUERIES})
@T.jit
def rope_and_append(
    QKV: T.Buffer(("tokens", heads + 2 * kv_heads, size), "dtype"),
    cos: T.Buffer(("angles", size), "angle_dtype"),
    sin: T.Buffer(("angles", size), "angle_dtype"),
    slots: T.Buffer(("tokens",), "int64"),
    K: T.Buffer(("capacity", kv_heads, size), "dtype"),
    V: T.Buffer(("capacity", kv_heads, size), "dtype"),
    Q: T.Buffer(("tokens", heads, size), "dtype"),
    *,
    heads: T.constexpr,
    kv_heads: T.constexpr,
    size: T.constexpr,
    dtype: T.constexpr,
    angle_dtype: T.constexpr,
):
    """The same, but each token's keys and values go to its slot of the cache."""
    T.device_entry()
    (token, part), _ = T.cta_id([tokens, 3]), T.thread_id([THREADS])
    overlap_launches()
    slot = slots[token]
    assert 0 <= slot < capacity
    split(part, QKV.sub[token], Q.sub[token], K.sub[slot], V.sub[slot], cos, sin, token)


def exp(x):
    return T.cuda.exp2_approx(x * math.log2(math.e))


def sigmoid(x):
    return T.cuda.rcp_approx(1 + exp(-x))


@T.func
def load(X, row, first, columns=COLUMNS, other=0):
    tile = Tx.cta.alloc((columns,), X.dtype)
    Tx.cta.copy(tile, X[row, first : first + columns], mask="bounds", other=other)
    return tile


@T.func
def store(X, row, first, f, *tiles):
    out = Tx.cta.alloc(tiles[0].shape, X.dtype)
    Tx.cta.map(out, lambda *xs: f(*map(T.f32, xs)), *tiles)
    Tx.cta.copy(X[row, first : first + out.shape[0]], out, mask="bounds")


@custom_op(outputs={"dX": lambda grad, x, width: torch.empty_like(x)})
@T.jit
def swiglu_backward(
    dY: T.Buffer(("tokens", width), "dtype"),
    X: T.Buffer(("tokens", 2 * width), "dtype"),
    dX: T.Buffer(("tokens", 2 * width), "dtype"),
    *,
    width: T.constexpr,
    dtype: T.constexpr,
):
    blocks = T.meta_var(-(-width // COLUMNS))
    T.device_entry()
    cta, _ = T.cta_id([tokens * blocks]), T.thread_id([THREADS])
    row, first = cta // blocks, cta % blocks * COLUMNS
    dy = load(dY, row, first)
    gate, up = load(X.sub[:, :width], row, first), load(X.sub[:, width:], row, first)

    def of_gate(dy, gate, up):
        return dy * up * sigmoid(gate) * (1 + gate * (1 - sigmoid(gate)))

    store(dX.sub[:, :width], row, first, of_gate, dy, gate, up)
    store(dX.sub[:, width:], row, first, lambda dy, gate: dy * gate * sigmoid(gate), dy, gate)


@custom_op(
    outputs={"Y": lambda x, width: x.new_empty(len(x), width)},
    backward=lambda grads, _, x, width: swiglu_backward(grads[0], x, width=width),
)
@T.jit
def swiglu(
    X: T.Buffer(("tokens", 2 * width), "dtype"),
    Y: T.Buffer(("tokens", width), "dtype"),
    *,
    width: T.constexpr,
    dtype: T.constexpr,
):
    """`silu(gate) * up`, where each row of X holds its gates and then its ups."""
    blocks = T.meta_var(-(-width // COLUMNS))
    T.device_entry()
    cta, _ = T.cta_id([tokens * blocks]), T.thread_id([THREADS])
    row, first = cta // blocks, cta % blocks * COLUMNS
    overlap_launches()
    gate, up = load(X.sub[:, :width], row, first), load(X.sub[:, width:], row, first)
    store(Y, row, first, lambda gate, up: gate * sigmoid(gate) * up, gate, up)


@custom_op(outputs={"dX": lambda grad, loss, x, labels, width: torch.empty_like(x)})
@T.jit
def cross_entropy_backward(
    grad: T.Buffer(("tokens",), "float32"),
    loss: T.Buffer(("tokens",), "float32"),
    X: T.Buffer(("tokens", width), "dtype"),
    labels: T.Buffer(("tokens",), "int64"),
    dX: T.Buffer(("tokens", width), "dtype"),
    *,
    width: T.constexpr,
    dtype: T.constexpr,
):
    columns = T.meta_var(4 * COLUMNS)
    blocks = T.meta_var(-(-width // columns))
    T.device_entry()
    cta, _ = T.cta_id([tokens * blocks]), T.thread_id([THREADS])
    row, first = cta // blocks, cta % blocks * columns
    x, label = load(X, row, first, columns), T.int32(labels[row])
    log_total = loss[row] + X[row, label] if label >= 0 else math.inf
    scale = grad[row]
    store(
        dX,
        row,
        first,
        lambda x, is_label: scale * (exp(x - log_total) - is_label),
        x,
        lambda j: first + j == label,
    )


@custom_op(
    outputs={"loss": lambda x, labels, width: x.new_empty(len(x), dtype=torch.float32)},
    backward=lambda grads, outputs, x, labels, width: (
        cross_entropy_backward(*grads, *outputs, x, labels, width=width),
        None,
    ),
)
@T.jit
def cross_entropy(
    X: T.Buffer(("tokens", width), "dtype"),
    labels: T.Buffer(("tokens",), "int64"),
    loss: T.Buffer(("tokens",), "float32"),
    *,
    width: T.constexpr,
    dtype: T.constexpr,
):
    """The loss of each row of logits, or 0 where its label is negative."""
    columns = T.meta_var(4 * COLUMNS)
    T.device_entry()
    row, thread = T.cta_id([tokens]), T.thread_id([THREADS])
    largest, total = T.min_value("float32"), 0.0
    shares = Tx.cta.alloc((columns,), "float32")
    for first in range(0, width, columns, unroll=False):
        Tx.cta.cast(shares, load(X, row, first, columns, -math.inf))
        before = largest
        largest = T.max(largest, Tx.cta.reduce(shares, "max"))
        Tx.cta.map(shares, lambda x, largest: exp(x - largest), shares, largest)
        total = total * exp(before - largest) + Tx.cta.reduce(shares, "sum")
    if thread == 0:
        label = labels[row]
        assert label < width
        loss[row] = T.log(total) + (largest - X[row, label]) if label >= 0 else 0.0
