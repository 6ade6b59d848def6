"""Users' functions in torch's spellings, against torch's run of the same function."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import T
from warpsmith.ops import Traced, trace

torch = pytest.importorskip("torch")
F = torch.nn.functional

torch.manual_seed(0)
X, TABLE, SLOPES = torch.randn(5, 11), torch.randn(5, 11).bfloat16(), torch.rand(5)
IDS, GAIN = torch.randint(3, (11,)), torch.tensor(1.5)
I, J = torch.meshgrid(torch.arange(5), torch.arange(11), indexing="ij")


def accumulates(x, i, j):
    y = x.where(j > i, GAIN)
    y += SLOPES[i]
    y /= 3
    return y


FUNCTIONS = [
    accumulates,
    lambda x, i, j: 30 * torch.tanh(x / 30) - torch.abs(i - j) * SLOPES[i] + GAIN * x - (GAIN - x),
    lambda x, i, j: torch.where(IDS[i] == IDS[j], x * TABLE[i, j].to(x.dtype), -float("inf")),
    lambda x, i, j: F.gelu(x) + 2 * F.gelu(x, approximate="tanh") + F.silu(x) + F.relu(x),
    lambda x, i, j: F.softplus(x) + F.leaky_relu(x, 0.2) + torch.nn.GELU()(x) + F.sigmoid(x),
    lambda x, i, j: x * torch.exp2(-((i + 1) * 8.0 / 5)) + torch.exp(-SLOPES)[i] / (1 + x * x),
    lambda x, i, j: x.clamp(min=-1, max=0.5) + torch.maximum(x, -x * GAIN) + x.abs().sqrt().log1p(),
    lambda x, i, j: x.masked_fill(j > i, 0) + torch.div(i - j, 3, rounding_mode="trunc").float(),
    lambda x, i, j: x.sin() * x.cos() + x.atan() + (x * x + 1).rsqrt() + torch.pow(x.abs(), x),
    lambda x, i, j: x * (i.new_ones((), dtype=torch.bool) & torch.logical_or(j < 2, i >= j)),
]


def test_values(apply_all):
    results = apply_all(X.numpy(), [*FUNCTIONS, lambda x, i, j: TABLE[i][j]])
    expected = [*(f(X, I, J) for f in FUNCTIONS), TABLE.float()]
    np.testing.assert_allclose(results, torch.stack(expected), rtol=1e-5, atol=1e-5)


def test_derivatives(apply_all):
    x = X.clone().requires_grad_()
    expected = [torch.autograd.grad(f(x, I, J).sum(), x)[0] for f in FUNCTIONS]
    results = apply_all(X.numpy(), FUNCTIONS, derivatives=True)
    np.testing.assert_allclose(results, torch.stack(expected), rtol=1e-4, atol=1e-5)


def test_torch_compile_records_the_same_functions(apply_all):
    def functions(n, cap):
        return [
            *FUNCTIONS,
            lambda x, i, j: (abs(i - j) < n) & (j == n) | (n - j > (1 << i)) | (cap > x + 2),
            lambda x, i, j: T.tanh(x / cap) * T.max(T.float32(i), 1.0) + TABLE[i][j],
        ]

    @torch.compile(fullgraph=True, backend="eager", dynamic=True)
    def record(x, cap):
        traced = [trace(f, "f", "x, i, j") for f in functions(len(x), cap)]
        return x + 1, [(each.steps, each.kinds, each.tensors) for each in traced]

    recorded = [Traced(f"f{k}", *fields) for k, fields in enumerate(record(X, 2.5)[1])]
    *usual, _ = functions(5, 2.5)
    expected = [*(f(X, I, J) for f in usual), (X / 2.5).tanh() * I.clamp(min=1) + TABLE]
    np.testing.assert_allclose(apply_all(X.numpy(), recorded), torch.stack(expected), 1e-5, 1e-5)


def test_torch_compile_follows_what_a_function_reads(apply):
    def step(x, table, width):
        return apply(x, lambda x, i, j: torch.where(j < width, x * table[i, j], GAIN)) + 1

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for table, width in (TABLE, 3), (-TABLE, 3), (TABLE, 4):
        expected = torch.where(J < width, X * table, GAIN) + 1
        torch.testing.assert_close(compiled(X, table, width), expected)


def test_what_torch_compile_cannot_read_runs_eagerly(apply):
    column = np.arange(11, dtype="float32")

    def step(x, diagonal):
        return apply(x + 1, lambda x, i, j: np.abs(x) * column[j] if j - i == diagonal else x)

    compiled = torch.compile(step, backend="eager")
    for diagonal in 1, 2:
        expected = torch.where(J - I == diagonal, (X + 1).abs() * J, X + 1)
        torch.testing.assert_close(compiled(X, diagonal), expected)


def test_a_tensor_that_is_read_gets_no_gradient_and_is_refused(apply):
    table = X.clone().requires_grad_()
    with pytest.raises(ws.ArgumentError, match="reads a tensor that requires grad"):
        apply(X, lambda x, i, j: table[i, j])
    with torch.no_grad():
        assert torch.equal(apply(X, lambda x, i, j: table[i, j]), X)


def test_derivatives_at_ties(apply_all):
    zero = torch.tensor(0.0)
    same = [
        lambda x, i, j: torch.maximum(x, torch.zeros_like(x)) + 3 * torch.minimum(zero, x),
        lambda x, i, j: F.relu(x) + 3 * F.hardtanh(x),
        lambda x, i, j: x.clamp(-1, 1) + 3 * x.clamp_min(zero) + 9 * x.clamp_max(0),
        lambda x, i, j: torch.fmax(x, zero) + 3 * torch.fmin(zero, x),
    ]
    pairs = [
        *zip(same, same, strict=True),
        (lambda x, i, j: T.max(x, 0.0) + 3 * T.min(0.0, x), same[0]),
        (lambda x, i, j: np.maximum(x, 0) + 3 * np.minimum(0, x), same[0]),
        (lambda x, i, j: T.Select(x <= 0, 0.0, x), lambda x, i, j: F.relu(x)),
    ]
    x = (J - 5.0).requires_grad_()
    expected = [torch.autograd.grad(f(x, I, J).sum(), x)[0] for _, f in pairs]
    results = apply_all(x.detach().numpy(), [f for f, _ in pairs], derivatives=True)
    np.testing.assert_array_equal(results, torch.stack(expected))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i, j: x * (torch.rand(()) > 0.5),
        lambda x, i, j: x + torch.empty(()).normal_(),
        lambda x, i, j: x * F.dropout(GAIN),
    ],
)
def test_a_random_draw_is_refused(apply, function):
    for run in apply, torch.compile(apply, backend="eager"):
        with pytest.raises(ws.ArgumentError, match="a random draw"):
            run(X, function)
    torch.compiler.reset()
