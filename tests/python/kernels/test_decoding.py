"""Attention's mma.sync kernel: split keys, paged caches, and the targets other than Hopper."""

import functools

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.kernels import Attention, attention, paged_attention
from warpsmith.kernels.attention import op
from warpsmith.kernels.attention.sm80.heuristic import Sm80Config
from warpsmith.ops import DeviceInfo, dense, runner

from .test_attention import assert_attends
from .test_attention_options import (
    BF16,
    F16,
    assert_request,
    check_dense,
    check_packed,
    normal,
    operands,
)


@pytest.fixture(autouse=True)
def only_the_mma_sync_kernel(monkeypatch):
    """On a GPU of 3 SMs, so that small arrays are split. No other test remembers such a device."""
    find_device = runner.find_device
    monkeypatch.setattr(runner, "find_device", lambda *args: find_device(*args)._replace(num_sms=3))
    monkeypatch.setattr(op, "sm90_configs", lambda *_: ())


@pytest.fixture
def call_on(call, device):
    """As `call`, with the emulator playing a target of the caller's."""

    def emulate(arch, function, *args, **options):
        return function(*args, emulate=arch, **options)

    return lambda arch: functools.partial(emulate, arch) if device.emulated else call


def in_pages(k, v, lengths, page_size):
    """Shuffles the keys into pages. All else is NaN, and unused entries of the table are wild."""
    batches, kv_heads, capacity, head_dim = k.shape
    width = -(-capacity // page_size)
    table = np.random.default_rng(0).permutation(batches * width + 1)[1:].reshape(batches, width)
    pages = np.full((2, table.size + 1, page_size, kv_heads, head_dim), np.nan, k.dtype)
    for b, n in enumerate(np.clip(lengths, 0, capacity)):
        page, offset = divmod(np.arange(n), page_size)
        for cache, x in zip(pages, (k, v), strict=True):
            cache[table[b, page], offset] = x[b, :, :n].swapaxes(0, 1)
        table[b, -(-n // page_size) :] = [-1, 2**31 - 1][b % 2]
    return pages[0].copy(), pages[1].copy(), np.int32(table)


def paged(call, page_size):
    """Makes `check_dense` call `paged_attention`."""

    def run(_, q, k, v, *, kv_lengths, causal, **options):
        arrays = in_pages(k, v, kv_lengths, page_size)
        return call(paged_attention, q, *arrays, kv_lengths, **options)

    return run


UNEVEN = [
    [1100],
    [0, 1100, 1, 0, 65],
    [-7, 2**31 - 1, 320],
    [0, 0],
    [*np.random.default_rng(0).integers(0, 40, 33), 700, 3],
]


@pytest.mark.parametrize("lengths", UNEVEN, ids=len)
def test_decoding_with_uneven_lengths(call, lengths):
    q, k, v = operands((len(lengths), 3, 1, 72), (len(lengths), 1, 1100, 72))
    check_dense(call, q, k, v, lengths)


@pytest.mark.parametrize("batches, length, kv_length", [(1, 1, 1500), (2, 2, 777)])
def test_decoding_without_lengths(call_on, batches, length, kv_length):
    q, k, v = operands((batches, 4, length, 128), (batches, 1, kv_length, 128), F16)
    check_dense(call_on("sm_89"), q, k, v, causal="bottom_right")


def test_a_request_of_more_parts_than_one_cta_loads_at_once(call, device, monkeypatch):
    info = DeviceInfo("sm_90a", 22) if device.emulated else DeviceInfo.of_gpu(0)
    monkeypatch.setattr(runner, "find_device", lambda *_: info)
    q, k, v = operands((1, 3, 1, 72), (1, 1, 5400, 72))
    check_dense(call, q, k, v, [5400])


@pytest.mark.parametrize("page_size", [16, 23, 368])
@pytest.mark.parametrize("length", [6, 75])
def test_pages_of_any_size_with_any_number_of_queries(call, page_size, length):
    q, k, v = operands((4, 6, length, 40), (4, 2, 368, 40))
    check_dense(paged(call, page_size), q, k, v, [368, 3, -1, 131], causal="bottom_right")


def test_pages_before_a_window_are_not_read(call):
    q, k, v = operands((2, 2, 2, 64), (2, 1, 1024, 64))
    lengths, options = np.int32([1000, 600]), {"window": (300, None), "softcap": 3.0}
    k_pages, v_pages, table = in_pages(k, v, lengths, 16)
    for b, n in enumerate(lengths):
        page, offset = divmod(np.arange(n - 302), 16)
        k_pages[table[b, page], offset] = v_pages[table[b, page], offset] = np.nan
        table[b, : page[-1]] = -9
    out, lse = call(
        paged_attention, q, k_pages, v_pages, table, lengths, return_lse=True, **options
    )
    for b, n in enumerate(lengths):
        request = q[b], k[b, :, :n], v[b, :, :n]
        assert_request(out[b], lse[b], *request, b, "bottom_right", **options)


def test_a_page_that_does_not_exist_reads_as_zeros(call):
    q, k, v = operands((1, 6, 6, 40), (1, 2, 368, 40))
    k_pages, v_pages, table = in_pages(k, v, [368], 16)
    table[0, 1:5] = -1, len(k_pages), 2**31 - 1, -(2**31)
    k[:, :, 16:80] = v[:, :, 16:80] = 0
    out, lse = call(paged_attention, q, k_pages, v_pages, table, np.int32([999]), return_lse=True)
    assert_request(out[0], lse[0], q[0], k[0], v[0], 0, "bottom_right")


def test_pages_and_their_table_may_have_any_strides():
    q, k, v = operands((2, 6, 6, 40), (2, 2, 368, 40))
    lengths = np.int32([300, 77])
    k_pages, v_pages, table = in_pages(k, v, lengths, 16)
    call = functools.partial(paged_attention, q, emulate="sm_90a", return_lse=True)
    head_major = np.ascontiguousarray(k_pages.transpose(2, 0, 1, 3)).transpose(1, 2, 0, 3)
    interleaved = np.stack([k_pages, v_pages], axis=1)[:, 1]
    strided = call(head_major, interleaved, np.asfortranarray(table), lengths.repeat(2)[::2])
    for b, n in enumerate(lengths):
        request = q[b], k[b, :, :n], v[b, :, :n]
        assert_request(strided[0][b], strided[1][b], *request, b, "bottom_right")


def test_a_request_has_the_same_bits_in_any_batch_if_asked(call):
    q, k, v = operands((3, 4, 1, 64), (3, 1, 900, 64))
    options = {"causal": "bottom_right", "batch_invariant": True}
    together = check_dense(paged(call, 16), q, k, v, [900, 555, 20], **options)
    request = q[1:2].copy(), k[1:2, :, :560].copy(), v[1:2, :, :560].copy()
    assert (
        check_dense(paged(call, 80), *request, [555], **options).tobytes() == together[1].tobytes()
    )


@pytest.mark.parametrize("length", [1, 150])
@pytest.mark.parametrize("magnitude, scale", [(2.0**58, None), (2.0**58, 1e30), (1.0, 9.0)])
def test_huge_scores_keep_their_ties(call, length, magnitude, scale):
    # Small integers times a power of two, so that float32 holds each score exactly.
    rng = np.random.default_rng(0)
    q, k = (rng.integers(-1, 2, (1, 1, n, 8)) * magnitude for n in (length, 900))
    q[:, :, 1::3] /= magnitude
    q, k, v = q.astype(BF16), k.astype(BF16), normal(1, 1, 900, 8)
    assert_attends(call(attention, q, k, v, scale=scale), q, k, v, scale=scale)


@pytest.mark.parametrize("arch, head_dim", [("sm_80", 96), ("sm_86", 256), ("sm_120a", 136)])
def test_prefill_with_a_window_a_cap_and_lengths(call_on, arch, head_dim):
    q, k, v = operands((3, 3, 70, head_dim), (3, 1, 200, head_dim))
    options = {"causal": "bottom_right", "softcap": 5.0, "window": (100, None)}
    check_dense(call_on(arch), q, k, v, [200, 0, 37], **options)


def test_prefill_with_a_window_on_both_sides(call_on):
    q, k, v = operands((1, 2, 300, 8), (1, 2, 170, 8), F16)
    check_dense(call_on("sm_100a"), q, k, v, window=(30, 101))


@pytest.mark.parametrize("length, by_head", [(129, True), (2, False)])
def test_functions_read_tensors_and_may_hide_any_blocks(call, device, length, by_head):
    def functions(slopes, labels):
        return {
            "score_mod": lambda score, b, h, i, j: score - slopes[h] * abs(i - j) / 64,
            "mask_mod": lambda b, h, i, j: (
                (labels[b, i] == labels[b, j]) & (i != (h if by_head else 1))
            ),
        }

    slopes, labels = np.float32([0.5, 2]), np.int32(np.arange(1500) // [[300], [128]] % 4)
    labels[0, 5:200] = labels[0, 1400:] = -1
    q, k, v = operands((2, 2, length, 24), (2, 1, 1500, 24))
    on_device = None if device.emulated else functions(ws.tensor(slopes), ws.tensor(labels))
    check_dense(call, q, k, v, on_device=on_device, **functions(slopes, labels))


def test_the_blocks_that_a_function_hides_are_not_read(call):
    q, k, v = operands((1, 2, 1, 64), (1, 1, 1024, 64))
    k_pages, v_pages, table = in_pages(k, v, [1024], 16)
    v_pages[table[0, 8:48]] = np.nan
    mask = {"mask_mod": lambda b, h, i, j: (j < 4) | (j >= 800)}
    arrays = q, k_pages, v_pages, table, np.int32([1024])
    out, lse = call(paged_attention, *arrays, return_lse=True, **mask)
    assert_request(out[0], lse[0], q[0], k[0], v[0], 0, "bottom_right", **mask)


def documents(b, h, i, j):
    return (i // 100 == j // 100) & (b != 2)


@pytest.mark.parametrize("mask_mod", [None, documents])
@pytest.mark.parametrize(
    "q_offsets, k_offsets",
    [([0, 130, 131, 131, 300],) * 2, ([7, 40, 200, 210, 230], [2, 190, 300, 300, 301]), ([5], [0])],
)
def test_packed_sequences(call_on, q_offsets, k_offsets, mask_mod):
    options = {"mask_mod": mask_mod} if mask_mod else {}
    check_packed(call_on("sm_80"), q_offsets, k_offsets, 32, causal=True, **options)


@pytest.mark.parametrize("offsets", [[-9, 50, 2**31 - 1], [0, 140, -(2**31)], [90, 20, 100]])
def test_offsets_out_of_range_stay_inside_the_arrays(offsets):
    q, k, v = operands((140, 2, 32), (140, 1, 32))
    whole = np.full((200, 2, 32), 7, BF16)
    arrays = q, k, v, np.int32(offsets), np.int32([-7, 99, 999])
    options = {"causal": True, "return_lse": True, "emulate": "sm_80"}
    ws.kernels.varlen_attention(*arrays, out=whole[30:170], **options)
    assert (whole[:30] == 7).all() and (whole[170:] == 7).all()
    assert np.isfinite(whole.astype("float32")).all()


def best_spec(arch, batches, length, kv_length, head_dim=128, **options):
    q, k = (
        dense((batches, 32, length, head_dim), BF16),
        dense((batches, 8, kv_length, head_dim), BF16),
    )
    device = DeviceInfo.of_target(arch)
    return next(Attention(**options).configs(device, q, k, k, 0, *[None] * 4, q)).spec


def test_keys_are_split_where_sms_would_idle_unless_that_is_forbidden():
    assert best_spec("sm_90a", 1, 1, 32768).splits_keys
    assert best_spec("sm_90a", 1, 64, 32768).splits_keys
    assert not best_spec("sm_90a", 1, 1, 100).splits_keys
    assert not best_spec("sm_90a", 256, 1, 1024).splits_keys
    assert not best_spec("sm_90a", 1, 1, 32768, batch_invariant=True).splits_keys


@pytest.mark.parametrize(
    "arch, length, head_dim", [("sm_80", 999, 128), ("sm_86", 999, 128), ("sm_120a", 8, 256)]
)
def test_the_largest_tiles_fit_in_shared_memory_and_hardly_spill(arch, length, head_dim):
    spec = best_spec(arch, 1, length, 2000, head_dim)
    resources = ws.compile(Sm80Config(spec).build(), arch).resources
    assert resources.spill_bytes <= 64
    kib_of_an_sm = 164 if arch == "sm_80" else 100
    assert spec.tiling.ctas_per_sm * (resources.shared_bytes + 1024) <= kib_of_an_sm * 1024


@pytest.mark.gpu
@pytest.mark.parametrize("length", [1, 8, 16, 100])
@pytest.mark.parametrize("head_dim", [16, 56, 128, 168, 256])
def test_head_sizes_on_a_gpu(head_dim, length):
    def call(function, *arrays, **options):
        arrays = map(ws.tensor, arrays)
        return [x.numpy() for x in function(*arrays, **{**options, "out": None})]

    q, k, v = operands((3, 8, length, head_dim), (3, 2, 1000, head_dim))
    check_dense(paged(call, 16), q, k, v, [1000, 333, 9], causal="bottom_right")


Q, PAGES = normal(2, 4, 1, 64), normal(5, 16, 2, 64)
TABLE, LENGTHS = np.zeros((2, 3), "int32"), np.int32([1, 2])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"k_pages": PAGES.astype(F16)}, "hold bfloat16, float16 and bfloat16"),
        ({"v_pages": PAGES[:4]}, r"\(pages, page_size, kv_heads, head_dim\)"),
        ({"q": Q[:, :, 0]}, r"but they are \(2, 4, 64\)"),
        ({"q": Q[:, :3]}, "the 3 heads of 'q' cannot share the 2"),
        ({"k_pages": PAGES[:0], "v_pages": PAGES[:0]}, "no key"),
        ({"k_pages": PAGES[::-1]}, "rows of 'k_pages'"),
        ({"page_table": TABLE.astype("int64")}, "'page_table' must be int32"),
        ({"page_table": TABLE[:1]}, r"but is int32 of shape \(1, 3\)"),
        ({"kv_lengths": LENGTHS[:1]}, r"'kv_lengths' must be int32 of shape \(2,\)"),
        ({"kv_lengths": None}, "kv_lengths"),
        ({"softcap": -1}, "positive"),
    ],
)
def test_a_refusal_says_what_is_wrong(arguments, message):
    good = {"q": Q, "k_pages": PAGES, "v_pages": PAGES, "page_table": TABLE, "kv_lengths": LENGTHS}
    with pytest.raises(ws.ArgumentError, match=message):
        paged_attention(**{**good, **arguments}, emulate="sm_90a")


def test_an_empty_table_gives_zeros_and_an_empty_batch_nothing():
    assert not paged_attention(Q, PAGES, PAGES, TABLE[:, :0], LENGTHS, emulate="sm_90a").any()
    empty = paged_attention(Q[:0], PAGES, PAGES, TABLE[:0], LENGTHS[:0], emulate="sm_90a")
    assert empty.shape == (0, 4, 1, 64)
