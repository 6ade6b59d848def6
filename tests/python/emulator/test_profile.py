"""The profile's counts, against figures worked out from the patterns of access."""

import html.parser
import linecache

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T

from . import library_runs
from .test_launch import module


@T.prim_func
def transpose(x: T.Buffer((32, 32), "float32"), y: T.Buffer((32, 32), "float32")):
    T.device_entry()
    tx = T.thread_id([1024])
    tile = T.alloc_shared((32, 32), "float32")
    tile[tx // 32, tx % 32] = x[tx // 32, tx % 32]  # </td><script>alert("row")</script>
    T.cuda.cta_sync()
    y[tx // 32, tx % 32] = tile[tx % 32, tx // 32]


@pytest.fixture(scope="module")
def transposed():
    x, y = np.arange(1024, dtype="float32").reshape(32, 32), np.zeros((32, 32), "float32")
    profile = ws.compile(transpose, "sm_90a").profile(x, y)
    assert (y == x.T).all()
    return profile


def profile_of(body, **options):
    """`%r0` is the shared address of 8 KiB, and `%a` the address of 64 KiB."""
    ptx = module(f"mov.u32 %r0, s; {body}", head=".shared .align 1024 .b8 s[8192];")
    options = {"block": (32,), **options}
    return ws.emulator.Device("H100").profile(ptx, "k", [np.zeros(1 << 14, "int32")], **options)


def test_a_bank_conflict_is_shown_at_its_line(transposed):
    store, load = (line for line in transposed.lines if line.shared_wavefronts)
    assert linecache.getline(load.file, load.line).strip().startswith("y[")
    assert (store.shared_wavefronts, store.bank_conflicts, store.global_sectors) == (32, 0, 128)
    assert (load.shared_wavefronts, load.bank_conflicts, load.global_sectors) == (1024, 992, 128)
    assert "992 (32-way)" in str(transposed)
    assert "Bound by: shared memory, on the 1 of 132 SMs" in str(transposed)
    [launch] = transposed.launches
    assert (launch.bytes_read, launch.bytes_written) == (4096, 4096)
    assert (launch.ctas_per_sm, launch.occupancy, launch.occupancy_limit) == (2, 1, "warps")


def test_explain_points_to_the_profile():
    assert "exe.profile" in ws.compile(transpose, "sm_90a").explain()


@pytest.mark.parametrize(
    "stride, access, wavefronts",
    [
        (0, "ld.shared.u32 %r1, [%r0]", 1),
        (1, "ld.shared.u8 %r1, [%r0]", 1),
        (8, "st.shared.u32 [%r0], %t", 2),
        (132, "ld.shared.u32 %r1, [%r0]", 1),
        (8, "ld.shared.u64 %w0, [%r0]", 2),
        (16, "st.shared.v4.u32 [%r0], {%t, %t, %t, %t}", 4),
        (128, "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [%r0]", 16),
        (0, "red.shared.add.u32 [%r0], %t", 32),
        (16, "cp.async.cg.shared.global [%r0], [%a], 16", 4),
    ],
)
def test_wavefronts(stride, access, wavefronts):
    total = profile_of(f"mad.lo.u32 %r0, %t, {stride}, %r0; {access};").total
    assert total.shared_wavefronts == wavefronts


@pytest.mark.parametrize(
    "stride, offset, sectors, used",
    [(4, 0, 4, 128), (4, 4, 5, 128), (0, 0, 1, 4), (64, 0, 32, 128)],
)
def test_sectors_and_the_bytes_used(stride, offset, sectors, used):
    body = f"mad.wide.u32 %a, %t, {stride}, %a; ld.global.u32 %r1, [%a+{offset}];"
    profile = profile_of(body, grid=(6,), threads=3)
    assert (profile.total.global_sectors, profile.total.global_bytes) == (6 * sectors, 6 * used)
    assert profile.launches[0].bytes_moved == 32 * sectors


def test_atomics_on_one_address_take_turns():
    body = "shr.u32 %t, %t, 2; mad.wide.u32 %a, %t, 4, %a; red.global.add.u32 [%a], 1;"
    assert profile_of(body).total.global_sectors == 4


# The figures are Nsight Compute's, on an H200.
@pytest.mark.parametrize(
    "index, loads, stores",
    [
        ("shr.u32 %t, %t, 1;", 2, 4),
        ("and.b32 %t, %t, 1;", 2, 4),
        ("and.b32 %t, %t, 3;", 4, 4),
        ("shr.u32 %t, %t, 1; shl.b32 %t, %t, 3;", 16, 16),
    ],
)
def test_wide_loads_are_merged_where_lanes_come_in_pairs(index, loads, stores):
    spread = f"{index} mad.lo.u32 %r0, %t, 16, %r0;"
    load = profile_of(f"{spread} ld.shared.v2.u64 {{%w0, %w1}}, [%r0];").total
    store = profile_of(f"{spread} st.shared.v2.u64 [%r0], {{%a, %a}};").total
    assert (load.shared_wavefronts, store.shared_wavefronts) == (loads, stores)


def test_divergence_atomics_local_memory_and_arithmetic():
    body = """.local .b8 spill[8]; .reg .f32 %f;
        setp.lt.u32 %p, %t, 8; @%p bra DONE;
        red.global.add.u32 [%a], 1; st.local.u64 [spill], %a;
        fma.rn.f32 %f, 0f3F800000, 0f3F800000, 0f3F800000;
        DONE:"""
    profile = profile_of(body, block=(64,))
    total = profile.total
    assert (total.divergent_branches, total.atomics) == (1, 56)
    assert (total.local_bytes, total.flops) == (56 * 8, 56 * 2)
    [line] = (line for line in profile.lines if line.flops)
    assert (line.file, line.line, line.instructions, line.active_lanes) == ("PTX", 9, 2, 28)


@pytest.mark.parametrize(
    "options, ctas, limit",
    [
        ({}, 25, "shared memory"),
        ({"block": (512,)}, 4, "warps"),
        ({"shared_bytes": 100_000}, 2, "shared memory"),
        ({"block": (256,), "registers": 128}, 2, "registers"),
    ],
)
def test_occupancy(options, ctas, limit):
    [launch] = profile_of("", **options).launches
    assert (launch.ctas_per_sm, launch.occupancy_limit) == (ctas, limit)


@pytest.mark.parametrize("name", ["basic", "sm80", "tcgen05"])
def test_a_gemm_s_operations_and_bytes(name):
    kernel, arch, arguments = library_runs.RUNS[name]()
    a, b, c = (each for each in arguments if isinstance(each, np.ndarray))
    [launch] = ws.compile(kernel, arch).profile(*arguments).launches
    assert (launch.bytes_read, launch.bytes_written) == (a.nbytes + b.nbytes, c.nbytes)
    # A tile may overhang the matrix.
    assert launch.total.tensor_flops / (2 * c.size * a.shape[1]) in (1, 2)


def test_profiles_add_and_repeats_are_shown_once(transposed):
    both = transposed + transposed
    assert both.total.bank_conflicts == 2 * 992
    assert str(both).count("Bound by") == 1
    assert "each of 2 launches" in str(both)


def test_the_page_stands_alone_and_text_stays_text(transposed, tmp_path):
    tags, texts = {}, []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.setdefault(tag, {}).update(attributes)
    parser.handle_data = texts.append
    transposed.to_html(tmp_path / "page.html")
    parser.feed((tmp_path / "page.html").read_text())
    assert {"svg", "circle", "table"} <= tags.keys()
    assert "script" not in tags
    assert not any({"src", "href"} & attributes.keys() for attributes in tags.values())
    assert any(text.endswith('# </td><script>alert("row")</script>') for text in texts)
