"""Users' kernels as operators: with outputs, gradients, constants and several launches."""

import functools

import pytest

import warpsmith as ws
from warpsmith import T

torch = pytest.importorskip("torch")
from warpsmith.torch import custom_op  # noqa: E402


@T.jit
def power(
    X: T.Buffer(("n",), "dtype"),
    Y: T.Buffer(("n",), "dtype"),
    gain: T.float32,
    *,
    dtype: T.constexpr,
    exponent: T.constexpr,
    threads: T.constexpr = 32,
):
    T.device_entry()
    i = T.cta_id([T.ceildiv(n, threads)]) * threads + T.thread_id([threads])
    if i < n:
        Y[i] = gain * X[i] ** exponent


def power_backward(grads, outputs, x, gain, exponent):
    return grads[0] * power_op(x, gain * exponent, exponent=exponent - 1), None


LIKE_X = {"Y": lambda x, gain, exponent: torch.empty_like(x)}
power_op = custom_op(power, outputs=LIKE_X, backward=power_backward)


@custom_op(outputs={"Y": torch.empty_like, "Total": lambda x: x.new_empty(1)})
@T.prim_func
def shares(X: T.Buffer((32,), "float32"), Y: T.Buffer((32,), "float32"), Total: T.Buffer((1,))):
    scratch = T.workspace((1,), "float32", zeroed=True)
    with T.launch():
        T.cuda.atomic_add(scratch.data, X[T.thread_id([32])])
    with T.launch():
        i = T.thread_id([32])
        Y[i] = X[i] / scratch[0]
        if i == 0:
            Total[0] = scratch[0]


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def test_a_jit_kernel_returns_its_output_and_has_a_gradient(place):
    def step(x):
        return power_op(x.sin(), 0.5, exponent=3).sum()

    for run in step, compiled(step, dynamic=True):
        for n, dtype in (40, torch.float32), (7, torch.float32), (7, torch.float64):
            x = torch.randn(n, device=place, dtype=dtype, requires_grad=True)
            got, wanted = run(x), (0.5 * x.sin() ** 3).sum()
            torch.testing.assert_close(got, wanted)
            torch.testing.assert_close(torch.autograd.grad(got, x), torch.autograd.grad(wanted, x))
    torch.library.opcheck(power_op.operator_for(x, 0.5, exponent=3), (x, 0.5))


def test_a_constant_may_be_a_dynamic_size(place):
    step = compiled(lambda x: power_op(x, 1.0, exponent=x.shape[0]), dynamic=True)
    for n in 2, 3:
        assert step(torch.full((n,), 2.0, device=place)).tolist() == [2**n] * n


def test_an_autotuned_kernel_changes_its_argument(place):
    operator = custom_op(ws.autotune({"threads": [32, 64]})(power))

    @compiled
    def step(x):
        y = torch.empty_like(x)
        operator(x + 1, y, 2.0, exponent=2)
        return y + 1

    x = torch.randn(70, device=place)
    torch.testing.assert_close(step(x), 2 * (x + 1) ** 2 + 1)


def test_several_launches_and_outputs(place):
    x = torch.rand(32, device=place)
    torch.testing.assert_close(compiled(lambda x: shares(x))(x), (x / x.sum(), x.sum()[None]))
    torch.library.opcheck(shares, (x,))


def test_a_gradient_that_does_not_exist_is_refused(place):
    x = torch.rand(32, device=place, requires_grad=True)
    with pytest.raises(ws.ArgumentError, match="'X' requires grad"):
        shares(x)
    for result, message in ((None, None), "'X' requires grad"), ((x,), "each of X, gain"):
        operator = custom_op(power, outputs=LIKE_X, backward=lambda *_, r=result, **__: r)
        with pytest.raises(ws.ArgumentError, match=message):
            operator(x, 1.0, exponent=3).sum().backward()


def test_a_wrong_description_is_refused():
    kernel = power.specialize(dtype="float32", exponent=3)
    with pytest.raises(ws.ArgumentError, match="no parameter 'Z'"):
        custom_op(kernel, outputs={"Z": torch.empty_like})
    with pytest.raises(ws.ArgumentError, match="needs outputs="):
        custom_op(kernel, backward=power_backward)
    with pytest.raises(ws.ArgumentError, match="may write only its outputs"):
        custom_op(kernel, outputs={"X": torch.empty_like}, backward=power_backward)
    with pytest.raises(ws.ArgumentError, match="takes the arguments X, gain"):
        power_op(torch.ones(2), exponent=3)


def test_a_number_that_requires_grad_is_refused(place):
    kernel = power.specialize(dtype="float32", exponent=3)
    plain = custom_op(kernel, outputs={"Y": lambda x, gain: torch.empty_like(x)})
    x, gain = torch.randn(7, device=place), torch.tensor(2.0, requires_grad=True)
    for run in plain, functools.partial(power_op, exponent=3):
        with pytest.raises(ws.ArgumentError, match="'gain' requires grad"):
            run(x, gain)
        with pytest.raises(ws.ArgumentError, match="pass 'gain' by position"):
            run(x, gain=2.0)
        torch.testing.assert_close(run(x, gain.detach()), 2 * x**3)
        torch.testing.assert_close(compiled(lambda x, run=run: run(x, 2.0))(x), 2 * x**3)
    with pytest.raises(ws.ArgumentError, match="'exponent' requires grad"):
        power_op(x, 1.0, exponent=gain)


def test_a_second_derivative_is_right_or_refused(place):
    def plain_backward(grads, outputs, x, gain, exponent):
        slope = torch.empty_like(x)
        power(x, slope, gain * exponent, exponent=exponent - 1)
        return grads[0] * slope, None

    x = torch.randn(7, device=place, requires_grad=True)
    (first,) = torch.autograd.grad(power_op(x, 1.0, exponent=3).sum(), x, create_graph=True)
    torch.testing.assert_close(*torch.autograd.grad(first.sum(), x), 6 * x)
    y = custom_op(power, outputs=LIKE_X, backward=plain_backward)(x, 1.0, exponent=3).sum()
    with pytest.raises(ws.ArgumentError, match="create_graph=True"):
        torch.autograd.grad(y, x, create_graph=True)
    torch.testing.assert_close(*torch.autograd.grad(y, x), 3 * x**2)
