"""`ws.emulator.launch` on hand-written PTX: its arguments, its limits, and text that is not PTX."""

import _thread
import pickle
import signal
import threading

import numpy as np
import pytest

import warpsmith as ws


def module(body, parameters=".param .u64 a", head=""):
    return f""".version 8.0
        .target sm_90a
        .address_size 64
        {head} .visible .entry k({parameters}) {{
        .reg .b64 %a, %w<4>; .reg .b32 %t, %r<4>; .reg .pred %p; ld.param.u64 %a, [a]; mov.u32 %t, %tid.x;
        {body}
        }}"""


def fault(ptx, *args, **options):
    with pytest.raises(ws.EmulationError) as caught:
        ws.emulator.launch(ptx, "k", args or [np.zeros(4, "int32")], **{"block": (1,), **options})
    return caught.value


def test_scalars_bytes_and_views_are_passed_as_they_are():
    body = """ld.param.s16 %r0, [n]; ld.param.u32 %r1, [s+4]; ld.param.u64 %w0, [b]; ld.global.u32 %r2, [%w0+-4];
              st.global.v4.u32 [%a], {%r0, %r1, %r2, 2 * 8 + (1 << 2)};"""
    ptx = module(body, ".param .u64 a, .param .s16 n, .param .align 4 .b8 s[8], .param .u64 b")
    out = np.zeros(4, "int32")
    backwards = np.arange(5, dtype="int32")[::-1]
    ws.emulator.launch(
        ptx, "k", [out, np.int16(-3), bytes([0, 0, 0, 0, 9, 0, 0, 0]), backwards], block=(1,)
    )
    assert out.tolist() == [-3, 9, 3, 20]


@pytest.mark.parametrize(
    "save", [lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text.encode() + b"\0"]
)
def test_ptx_as_it_is_really_saved(save):
    out = np.zeros(1, "int32")
    ws.emulator.launch(save(module("st.u32.global [%a], 7; // done")), "k", [out], block=(1,))
    assert out[0] == 7


def test_inner_braces_may_reuse_names():
    loop = "{ .reg .b32 i; mov.b32 i, 0; L: add.u32 %t, %t, 1; add.u32 i, i, 1; setp.lt.u32 %p, i, 3; @%p bra L; }"
    out = np.zeros(1, "int32")
    ws.emulator.launch(module(f"{loop} {loop} st.global.u32 [%a], %t;"), "k", [out], block=(1,))
    assert out[0] == 6


def test_an_array_s_neighbour_on_the_host_is_out_of_bounds():
    whole = np.zeros(8, "int32")
    ptx = module("st.global.u32 [%a+16], 1;", ".param .u64 a, .param .u64 b")
    error = fault(ptx, whole[:4], whole[4:], check=False)
    assert (error.kind, error.buffer, whole.any()) == ("out_of_bounds", "argument 0", False)


def test_overlapping_arguments_race_with_each_other():
    whole = np.zeros(8, "int32")
    body = "ld.param.u64 %w0, [b]; setp.eq.u32 %p, %t, 0; @%p st.u32 [%a+16], 1; @!%p ld.u32 %t, [%w0];"
    body += "@!%p st.u32 [%a], %t;"
    assert (
        fault(module(body, ".param .u64 a, .param .u64 b"), whole, whole[4:], block=(2,)).kind
        == "race"
    )


def test_a_read_only_array_is_not_written():
    frozen = np.frombuffer(bytes(4), "int32")
    assert "read-only" in str(fault(module("st.global.u32 [%a], 1;"), frozen))


@pytest.mark.parametrize(
    "body, kind, words",
    [
        ("tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%a, {%t}];", "unsupported", "tex.1d.v4.s32.s32"),
        ("ld.global.shiny.u32 %t, [%a];", "unsupported", ".shiny"),
        ("mov.u32 %t, %r4;", "unsupported", "%r4 is not declared"),
        ("bra nowhere;", "unsupported", "no label nowhere"),
        ("mov.u32 %t 1;", "unsupported", "expected `;`"),
        ("{" * 100, "unsupported", "nest over 64"),
        ("mov.u32 %t, " + "(" * 100_000, "unsupported", "nests over 64"),
        (
            ".local .b8 big[1000000]; mov.u64 %a, big;",
            "unsupported",
            "524288 bytes of local memory",
        ),
        (".local .b8 small[4]; st.local.u32 [small+4], 1;", "out_of_bounds", "local memory"),
        ("st.global.u32 [0], 1;", "out_of_bounds", "no buffer"),
        ("ld.shared.u32 %t, [%t];", "out_of_bounds", "no buffer"),
        ("ld.global.u32 %t, [%a+2];", "misaligned", "2 past a multiple of 4"),
        ("bar.sync 16;", "out_of_bounds", "barrier 16"),
        ("trap;", "trap", "thread (0, 0, 0)"),
        ("L: mov.u32 %r0, 0; bra L;", "step_limit", "limit of 1000 steps"),
        ("L: bra L;", "step_limit", "an empty loop"),
        ("L: bar.sync 0; bra L;", "step_limit", "limit of 1000 steps"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_names_its_cause_and_its_ptx_line(body, kind, words):
    error = fault(module(body), max_steps=1000)
    assert (error.kind, error.place.ptx_line) == (kind, 6)
    assert words in str(error)


def test_warps_of_a_warpgroup_at_different_wgmma_instructions_draw_a_warning():
    wait = "wgmma.wait_group.sync.aligned 0;"
    ptx = module(f"setp.lt.u32 %p, %t, 32; @%p {wait} @!%p {wait}")
    with pytest.warns(ws.emulator.EmulationWarning, match="four warps"):
        ws.emulator.launch(ptx, "k", [np.zeros(1)])


def test_endless_recursion_is_a_fault():
    assert "1024 calls deep" in str(fault(module("call f;", head=".func f() { call f; }")))


def test_an_error_survives_pickling():
    error = fault(module("trap;"))
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.kind, str(copy)) == ("trap", str(error))


@pytest.mark.parametrize(
    "change, words",
    [
        ({"entry": "j"}, 'no entry "j"; it has k'),
        ({"args": []}, "takes 1 arguments, but 0 were given"),
        ({"args": [np.int32(1)]}, "takes 8 bytes, but its argument has 4"),
        ({"args": [1]}, "np.int32"),
        ({"block": (1025,)}, "must lie within"),
        ({"block": (32, 33)}, "1056 threads"),
        ({"block": 128}, "tuple of one to three"),
        ({"grid": (1, 65536)}, "65535"),
        ({"grid": (-1,)}, "not -1"),
        ({"grid": (3,), "cluster": (2,)}, "not a multiple of the cluster"),
        ({"shared_bytes": 232449}, "needs 232449 bytes of shared memory, but sm_90a has 232448"),
    ],
)
def test_a_launch_that_a_gpu_would_refuse_is_refused(change, words):
    with pytest.raises(ws.ArgumentError, match=words):
        ws.emulator.launch(**{"ptx": module(""), "entry": "k", "args": [np.zeros(1)], **change})


@pytest.mark.parametrize("space", ["", ".shared::cluster"])
def test_mapa_keeps_a_generic_address_generic(space):
    body = f"""mov.u32 %r0, %cluster_ctarank; xor.b32 %r1, %r0, 1; cvta.shared.u64 %w0, cell;
               mapa{space}.u64 %w1, %w0, %r1; barrier.cluster.arrive; barrier.cluster.wait;
               st.u32 [%w1], %r0; barrier.cluster.arrive; barrier.cluster.wait;
               ld.u32 %r2, [%w0]; mad.wide.u32 %a, %r0, 4, %a; st.global.u32 [%a], %r2;"""
    out = np.zeros(2, "int32")
    ptx = module(body, head=".shared .u32 cell;")
    ws.emulator.launch(ptx, "k", [out], grid=(2,), cluster=(2,), block=(1,))
    assert out.tolist() == [1, 0]


def test_an_empty_grid_runs_nothing():
    out = np.zeros(1, "int32")
    ws.emulator.launch(module("st.global.u32 [%a], 1;"), "k", [out], grid=(0,))
    assert out[0] == 0


def test_the_seed_alone_decides_the_order():
    def order(seed):
        out = np.zeros(257, "int32")
        body = "atom.global.add.u32 %r0, [%a], 1; mad.wide.u32 %a, %t, 4, %a; st.global.u32 [%a+4], %r0;"
        ws.emulator.launch(module(body), "k", [out], block=(256,), seed=seed)
        return out.tolist()

    assert order(1) == order(1) != order(2)


def test_ctrl_c_stops_a_kernel(request):
    # A shell starts a background job with SIGINT ignored, and this kernel would then never end.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        ws.emulator.launch(module("L: mov.u32 %r0, 0; bra L;"), "k", [np.zeros(1)], max_steps=2**63)


@pytest.mark.parametrize("narrow, dtype", [("f16", "float16"), ("bf16", "bfloat16")])
def test_conversions_of_16_bit_floats_round_as_numpy_does_around_every_tie(narrow, dtype):
    body = f""".reg .b16 %h; mov.u32 %r0, %ctaid.x; mad.lo.u32 %t, %r0, 1024, %t; mad.wide.u32 %a, %t, 4, %a;
        ld.global.b32 %r1, [%a]; cvt.rn.{narrow}.f32 %h, %r1; cvt.f32.{narrow} %r1, %h; st.global.b32 [%a], %r1;"""
    with np.errstate(all="ignore"):
        exact = np.arange(1 << 16, dtype="uint16").view(dtype).astype("float64")
        ties = ((exact + np.roll(exact, -1)) / 2).astype("float32").view("uint32")
        x = np.concatenate([ties - 1, ties, ties + 1]).view("float32")
        x[:4] = 65519.996, 65520, np.inf, -1e-30
        expected = x.astype(dtype).astype("float32")
    ws.emulator.launch(module(body), "k", [x], grid=(192,), block=(1024,))
    np.testing.assert_array_equal(x, expected)
    assert (np.signbit(x) == np.signbit(expected))[~np.isnan(x)].all()
