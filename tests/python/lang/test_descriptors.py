import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.lang import SmemDescriptor

E4M3, E5M2, E2M1, E8M0 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "float8_e8m0fnu"


def encoder(d, a, b, shape, scale=None, **options):
    options = {
        "trans_a": False,
        "trans_b": False,
        **dict(zip("MNK", shape, strict=True)),
        **options,
    }
    encode = T.cuda.tcgen05.encode_instr_descriptor
    if scale:
        encode = T.cuda.tcgen05.encode_instr_descriptor_block_scaled
        options = {
            "sfa_dtype": scale,
            "sfb_dtype": scale,
            "sfa_tmem_addr": 256,
            "sfb_tmem_addr": 260,
            **options,
        }

    @T.prim_func
    def kernel(out: T.Buffer((1,), "uint32")):
        T.device_entry()
        T.thread_id([1])
        encode(out.data, d_dtype=d, a_dtype=a, b_dtype=b, **options)

    return kernel


# The fields of the manual's tables: bits 31-24, 23, 22-17, 16-15, 14-13, B, A, 6-4 and 3-0.
@pytest.mark.parametrize(
    "mma, options, bits",
    [
        (
            ("float32", "bfloat16", "float16", (128, 24, 16)),
            {},
            0b00001000_0_000011_00_00_000_001_001_0000,
        ),
        (
            ("float16", "float16", "float16", (32, 64, 16)),
            {"trans_b": True, "neg_a": True},
            0b00000010_0_001000_10_01_000_000_000_0000,
        ),
        (
            ("float32", "tf32", "tf32", (256, 16, 16)),
            {"n_cta_groups": 2, "is_sparse": True},
            0b00010000_0_000010_00_00_010_010_001_0100,
        ),
        (
            ("int32", "int8", "uint8", (64, 24, 32)),
            {"sat_d": True, "trans_a": True},
            0b00000100_0_000011_01_00_000_001_010_1000,
        ),
        (
            ("float32", "float6_e3m2fn", E2M1, (64, 256, 32)),
            {},
            0b00000100_0_100000_00_00_101_100_001_0000,
        ),
        (
            ("float32", E5M2, E2M1, (128, 8, 32), E8M0),
            {"neg_b": True},
            0b00001000_1_000001_00_10_101_001_000_0000,
        ),
        (
            ("float32", E2M1, E2M1, (128, 128, 64), E4M3),
            {},
            0b00001000_0_010000_00_00_001_001_000_0000,
        ),
        (
            ("float32", E2M1, E2M1, (256, 128, 96), E8M0),
            {"n_cta_groups": 2},
            0b10010000_1_010000_00_00_001_001_000_0000,
        ),
    ],
)
def test_instruction_descriptors_fold_to_the_manuals_bits(mma, options, bits):
    kernel = encoder(*mma, **options)
    ws.assert_structural_equal(ws.from_source(kernel.script()), kernel)
    exe, out = ws.compile(kernel, arch="sm_100a"), np.zeros(1, "uint32")
    assert str(bits) in exe.source or f"{bits:#x}" in exe.source
    exe.emulate(out)
    assert out[0] == bits


@pytest.mark.parametrize(
    "mma, options, message",
    [
        (("float16", "bfloat16", "bfloat16", (128, 8, 16)), {}, "no kind of MMA"),
        (("float32", "float32", "float32", (128, 8, 8)), {}, "do not multiply float32"),
        (("float32", E4M3, E4M3, (128, 8, 32), E4M3), {}, "with float8_e4m3fn scales"),
        (("float32", E4M3, E4M3, (128, 8, 32), E8M0), {"sfb_dtype": E4M3}, "have one dtype"),
        (("float32", E4M3, E4M3, (64, 8, 32), E8M0), {}, "no such M"),
        (
            ("float32", E4M3, E4M3, (128, 16, 64), E8M0),
            {"n_cta_groups": 2, "is_sparse": True},
            "no such M",
        ),
        (("float32", "float16", "float16", (256, 24, 16)), {"n_cta_groups": 2}, "multiple of 16"),
        (("float32", "float16", "float16", (128, 264, 16)), {}, "up to 256"),
        (("float32", "float16", "float16", (128, 8, 32)), {}, "K is 16"),
        (("float32", "float16", "float16", (128, 8, 16)), {"n_cta_groups": 4}, "1 or 2, not 4"),
        (("float32", "float16", "float16", (128, 8, 16)), {"sat_d": True}, "cannot saturate"),
        (("int32", "int8", "int8", (128, 40, 32)), {}, "multiple of 16"),
        (("int32", "int8", "int8", (128, 8, 32)), {"neg_a": True}, "cannot negate"),
        (("float32", E4M3, E4M3, (128, 24, 32)), {"trans_b": True}, "multiple of 16"),
        (("float32", E2M1, E4M3, (128, 8, 32)), {"trans_a": True}, "cannot be transposed"),
    ],
)
def test_illegal_instructions_have_no_descriptor(mma, options, message):
    with pytest.raises(ws.CompileError, match=message) as error:
        ws.compile(encoder(*mma, **options), arch="sm_100a")
    assert "encode(" in error.value.source_line


def test_an_offset_moves_only_the_address_of_a_matrix_descriptor():
    @T.prim_func
    def kernel(out: T.Buffer((3,), "uint64")):
        T.device_entry()
        lane = T.thread_id([32])
        tile = T.alloc_shared((1024,), "float16", align=1024)
        matrix = SmemDescriptor()
        matrix.init(tile.ptr_to([8 * lane]), ldo=1, sdo=64, swizzle=3)
        matrix.make_lo_uniform()
        if lane == 7:
            out[0] = T.cuda.cvta_generic_to_shared(tile.ptr_to([0]))
            out[1] = matrix.add_16B_offset(5)
            out[2] = matrix.add_16B_offset(-1)

    out = np.zeros(3, "uint64")
    ws.compile(kernel, arch="sm_100a").emulate(out)
    base = 2 << 61 | 1 << 46 | 64 << 32 | 1 << 16 | int(out[0]) >> 4
    assert out[1:].tolist() == [base + 5, base - 1]
