"""The parts of an operator, each by itself, and a user's operator under the runner."""

from __future__ import annotations

import pickle

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T, kernels
from warpsmith.ops import ArraySpec, DeviceInfo, Op, Operand, Runner, dense

BF16, F32, E4M3, E8M0 = "bfloat16", "float32", "float8_e4m3fn", "float8_e8m0fnu"
H100 = DeviceInfo.of_target("sm_90a")


@T.jit
def scaled_copy_and_total(
    x: T.Buffer(("n",), "int32"),
    factor: T.int32,
    bias: T.Optional(T.Buffer(("n",), "int32")),
    out: T.Buffer(("n",), "int32"),
    total: T.Buffer((1,), "int32"),
    *,
    threads: T.constexpr,
):
    with T.launch():
        i = T.cta_id([T.ceildiv(n, threads)]) * threads + T.thread_id([threads])
        if i < n:
            out[i] = x[i] * factor + (0 if bias is None else bias[i])
    with T.launch():
        T.thread_id([1])
        total[0] = 0
        for j in range(n):
            total[0] += out[j]


class Scale(Op):
    name = "scale"
    operands = (
        Operand("x", overlap="same"),
        Operand("factor", number=True),
        Operand("bias", optional=True),
    )

    def __init__(self):
        self.devices, self.built = [], []

    def infer(self, x, factor, bias):
        return ArraySpec(x.shape, "int32"), ArraySpec((1,), "int32")

    def configs(self, device, x, factor, bias, out, total):
        self.devices.append(device)
        yield 32 if x.shape[0] <= 32 else 64, bias is not None

    def build(self, config):
        self.built.append(config)
        threads, has_bias = config
        return scaled_copy_and_total.specialize(
            threads=threads, **({} if has_bias else {"bias": None})
        )


def test_a_users_operator_with_an_optional_operand_and_two_outputs():
    run, x = Runner(Scale()), np.arange(70, dtype="int32")
    for bias, expected in (None, 3 * x), (x[::-1].copy(), 3 * x + x[::-1]):
        out, total = run(x, 3, bias, emulate="sm_80")
        np.testing.assert_array_equal(out, expected)
        assert total.tolist() == [expected.sum()]
    assert run(x, 2, None, out=x, emulate="sm_80")[0] is x
    np.testing.assert_array_equal(x, np.arange(0, 140, 2))


def test_an_empty_output_does_not_skip_the_others():
    out, total = Runner(Scale())(np.empty(0, "int32"), 3, None, emulate="sm_80")
    assert (out.shape, total.tolist()) == ((0,), [0])


def test_each_shape_is_configured_once_and_each_configuration_built_once():
    run, x = Runner(op := Scale()), np.ones(50, "int32")
    for n in 8, 8, 20, 50, 20:
        assert run(x[:n], 1, None, emulate="sm_80")[1][0] == n
    assert (len(op.devices), op.built) == (3, [(32, False), (64, False)])


@pytest.mark.parametrize("arch, num_sms", [("sm_80", 108), ("sm_90a", 132), ("sm_100a", 148)])
def test_emulation_is_configured_for_the_real_device(arch, num_sms):
    Runner(op := Scale())(np.ones(8, "int32"), 1, None, emulate=arch)
    assert op.devices == [(arch, num_sms)]


X = np.ones(8, "int32")


@pytest.mark.parametrize(
    "operands, error, message",
    [
        ((X, 1), TypeError, "scale takes the operands x, factor, bias"),
        ((X, None, None), ws.ArgumentError, "'factor' must be a number, not NoneType"),
        ((X, X, None), ws.ArgumentError, "'factor' must be a number, not ndarray"),
        ((None, 1, None), ws.ArgumentError, "'x' must be a tensor"),
        ((X, 1, 2), ws.ArgumentError, "'bias' must be a tensor"),
    ],
)
def test_an_operand_of_the_wrong_kind_is_refused(operands, error, message):
    with pytest.raises(error, match=message):
        Runner(Scale())(*operands, emulate="sm_80")


HUGE = 2**40


@pytest.mark.parametrize(
    "op, operands, expected",
    [
        (
            kernels.Matmul(),
            [((HUGE, 7), E4M3), ((7, 5), E4M3), 1.0, None, ((5,), F32), None],
            ((HUGE, 5), BF16),
        ),
        (
            kernels.BlockScaledMatmul(),
            [((HUGE, 64), E4M3), ((64, 5), E4M3), ((HUGE, 2), E8M0), ((2, 5), E8M0), 1.0],
            ((HUGE, 5), BF16),
        ),
        (
            kernels.Attention(),
            [
                ((2, 4, HUGE, 64), BF16),
                ((2, 2, 9, 64), BF16),
                ((2, 2, 9, 64), BF16),
                0,
                *[None] * 4,
            ],
            ((2, 4, HUGE, 64), BF16),
        ),
        (kernels.RmsNorm(), [((HUGE, 3), BF16), ((3,), F32), 1e-6], ((HUGE, 3), BF16)),
        (kernels.Softmax(), [((HUGE, 3), F32)], ((HUGE, 3), F32)),
        (kernels.Transpose(), [((HUGE, 3), "int8")], ((3, HUGE), "int8")),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_library_infers_outputs_from_no_data(op, operands, expected):
    specs = [ArraySpec(*x) if isinstance(x, tuple) else x for x in operands]
    assert op.infer(*specs) == (expected,)


@pytest.mark.parametrize("order", "CF")
def test_dense_describes_what_numpy_allocates(order):
    x, info = np.empty((2, 3, 5), BF16, order), dense((2, 3, 5), BF16, order)
    assert [stride * info.itemsize for stride in info.strides] == list(x.strides)
    assert not info.may_overlap(info)


def built(op, *operands):
    return ws.compile(op.build(next(op.configs(H100, *operands))), H100.arch)


def test_a_built_function_serves_the_other_shapes_of_its_configuration():
    softmax = built(kernels.Softmax(), dense((4, 1024), F32), dense((4, 1024), F32))
    x = np.random.default_rng(0).standard_normal((7, 1000), F32)
    out = np.full_like(x, np.nan)
    softmax.emulate(x, out)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    "length, x, message",
    [
        (1024, np.ones((2, 2048), F32), "but length is 2048"),
        (1024, np.ones((2, 1022), F32), "but length is 1022"),
        (1024, np.ones((2, 1025), F32)[:, :1024], "stride is 1025"),
        (1021, np.ones((2, 3), F32), "but length is 3"),
        (1021, np.ones((2, 1022), F32)[:, :1021], "x_stride is 1022 and y_stride is 1021"),
    ],
)
def test_a_built_row_function_refuses_other_rows(length, x, message):
    softmax = built(kernels.Softmax(), dense((2, length), F32), dense((2, length), F32))
    with pytest.raises(ws.ArgumentError, match=message):
        softmax.emulate(x, np.empty(x.shape, F32))


def test_a_built_attention_that_packs_heads_refuses_uneven_rows():
    q, kv = dense((1, 4, 20, 64), BF16), dense((1, 2, 9, 64), BF16)
    attention = built(kernels.Attention(), q, kv, kv, 0, *[None] * 4, q)
    interleaved, k = np.ones((1, 20, 4, 64), BF16).swapaxes(1, 2), np.ones(kv.shape, BF16)
    with pytest.raises(ws.ArgumentError, match="head_stride is 64"):
        attention.emulate(interleaved, k, k, 0.0, np.empty(q.shape, BF16))


def test_a_built_matmul_of_three_launches_survives_a_pickle_and_exports(tmp_path):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, shape).astype(BF16) for shape in [(40, 40001), (40001, 24)])
    out = np.full((40, 24), np.nan, F32)
    described = dense(a.shape, BF16), dense(b.shape, BF16), 0.5, *[None] * 3, dense(out.shape, F32)
    exe = pickle.loads(pickle.dumps(built(kernels.Matmul(), *described)))
    assert len(exe.names) == 3  # The copy of `a`, the GEMM, and the reduction of split-K.
    exe.emulate(a, b, 0.5, out)
    np.testing.assert_array_equal(out, 0.5 * a.astype("float64") @ b.astype("float64"))
    exe.export(tmp_path / "gemm")
    assert all(name in (tmp_path / "gemm.c").read_text() for name in exe.names)


def test_the_backward_of_transpose_is_its_adjoint():
    rng = np.random.default_rng(0)
    x, grad = (rng.integers(-9, 9, shape).astype(F32) for shape in [(5, 7), (7, 5)])
    out = kernels.transpose(x, emulate="sm_80")
    (grad_x,) = kernels.Transpose().backward([grad], [out], x, needed=[True], emulate="sm_80")
    assert (grad_x * x).sum() == (grad * x.T).sum()
