"""The library's functions as PyTorch operators."""

import functools
import io
import sys
from pathlib import Path

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import kernels

torch = pytest.importorskip("torch")
sys.path.append(str(Path(__file__).parent))
from torch.nn import functional as F  # noqa: E402
from torch.utils import checkpoint  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from transformer import Block, assert_near, assert_same_gradients, reference_gradients  # noqa: E402


def random(place, *shape, grad=True):
    return torch.randn(shape, device=place).bfloat16().requires_grad_(grad)


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager", **options})


class Calls(TorchDispatchMode):
    """The calls of the library's operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "warpsmith":
            self.seen.append((operator, args))
        return operator(*args, **(kwargs or {}))


def samples(place):
    """The arguments of each function."""
    new, fixed = functools.partial(random, place), functools.partial(random, place, grad=False)

    def integers(*values):
        return torch.tensor(values, dtype=torch.int32, device=place)

    def ones(*shape, dtype):
        return torch.ones(shape, device=place).to(dtype)

    fp8, e8m0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
    slopes = torch.rand(128, device=place)
    starts, table = integers(0, 5, 16), integers(1, 0).view(2, 1)
    heads, packed = (2, 2, 16, 64), (16, 2, 64)

    def backward_arguments(shape, *lse_shape):
        return *(fixed(*shape) for _ in range(5)), ones(*lse_shape, dtype=torch.float32) * 9

    return {
        "attention": (
            (new(*heads), new(*heads), new(*heads)),
            {
                "score_mod": lambda score, b, h, i, j: score - slopes[h] * abs(i - j),
                "mask_mod": lambda b, h, i, j: j <= i + starts[b],
                "window": (7, 3),
                "scale": 0.2,
            },
        ),
        "attention_backward": (backward_arguments(heads, 2, 2, 16), {"causal": True}),
        "varlen_attention": ((*(new(*packed) for _ in "qkv"), starts, starts), {"causal": True}),
        "varlen_attention_backward": (
            (*backward_arguments(packed, 2, 16), starts, starts),
            {"causal": True},
        ),
        "paged_attention": (
            (fixed(2, 2, 1, 64), fixed(2, *packed), fixed(2, *packed), table, starts[1:]),
            {},
        ),
        "grouped_matmul": ((new(16, 64), new(2, 64, 64), starts[1:]), {}),
        "matmul": (
            (new(2, 16, 128), new(128, 128).T),
            {"bias": new(128), "epilogue": lambda x, i, j: F.gelu(x) * slopes[j]},
        ),
        "block_scaled_matmul": (
            (
                *(ones(16, 128, dtype=fp8), ones(32, 128, dtype=fp8).T),
                *(ones(16, 4, dtype=e8m0), ones(4, 32, dtype=e8m0)),
            ),
            {"emulate": "sm_100a"},
        ),
        "rms_norm": ((new(3, 128), new(128)), {}),
        "rms_norm_backward": ((fixed(3, 128), fixed(3, 128), fixed(128)), {}),
        "softmax": ((new(3, 128),), {}),
        "softmax_backward": ((fixed(3, 128), fixed(3, 128)), {}),
        "transpose": ((new(8, 128),), {}),
    }


OPS = [x for x in vars(kernels).values() if isinstance(x, type) and issubclass(x, ws.ops.Op)]


@pytest.mark.parametrize("name", [op.name for op in OPS])
def test_opcheck(name, place, monkeypatch):
    # opcheck compares each argument with its copy, but torch has no arithmetic in fp8.
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda a, b, **k: allclose(a.double(), b.double(), **k))
    args, options = samples(place)[name]
    if "emulate" in options and place != "cpu":
        pytest.skip("needs another GPU")
    function = functools.partial(getattr(kernels, name), **options)
    with Calls() as calls:
        expected = function(*args)
    ((operator, arguments),) = calls.seen
    assert operator.name() == f"warpsmith::{name}"
    torch.library.opcheck(operator, arguments)
    torch.testing.assert_close(compiled(function, dynamic=True)(*args), expected)


@pytest.mark.parametrize(
    "a, b",
    [
        ((2, 24, 64), (64, 64)),
        ((64,), (2, 64, 64)),
        ((2, 1, 24, 64), (3, 64, 64)),
        ((24, 64), (64,)),
    ],
)
def test_the_gradients_of_broadcast_products(place, a, b):
    a, b = random(place, *a), random(place, *b)
    bias = random(place, b.shape[-1] if b.ndim > 1 else 1)
    got = kernels.matmul(a, b, scale_a=0.5, bias=bias)
    exact, grad = 0.5 * a.double() @ b.double() + bias, torch.randn_like(got)
    grads = [torch.autograd.grad(y, (a, b, bias), grad.to(y.dtype)) for y in (got, exact)]
    for ours, expected in zip(*grads, strict=True):
        assert_near(ours, expected, 6e-3)


def test_a_product_may_be_changed_in_place_or_written_to_out(place):
    a, w, out = random(place, 32, 128), random(place, 128, 128), torch.empty(32, 128, device=place)
    expected = torch.autograd.grad((a.double() @ w.double().T).relu().sum(), w)[0]
    for given in None, out:
        (grad,) = torch.autograd.grad(kernels.matmul(a, w.T, given).relu_().sum(), w)
        assert grad.is_contiguous()
        assert_near(grad, expected)
    assert_near(out, (a.double() @ w.double().T).relu(), 1e-6)


def test_what_has_no_gradient_is_refused(place):
    a, w, scale = random(place, 32, 128), random(place, 128, 128), torch.ones(1, device=place)
    with pytest.raises(ws.ArgumentError, match="'a' requires grad"):
        kernels.matmul(a, w.T, scale_a=scale).sum().backward()
    with pytest.raises(ws.ArgumentError, match=r"softmax_backward: .* requires grad"):
        torch.autograd.grad(kernels.softmax(a)[:, 0].sum(), a, create_graph=True)


def checkpointed(block, **options):
    return functools.partial(checkpoint.checkpoint, block, **{"use_reentrant": False, **options})


def keeping_products(block):
    kept = [torch.ops.warpsmith.matmul.default]
    context = functools.partial(checkpoint.create_selective_checkpoint_contexts, kept)
    return checkpointed(block, context_fn=context)


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda block: block, id="eager"),
        compiled,
        checkpointed,
        pytest.param(functools.partial(checkpointed, use_reentrant=True), id="reentrant"),
        keeping_products,
        pytest.param(lambda block: compiled(checkpointed(block)), id="compiled checkpoint"),
    ],
)
def test_a_transformers_gradients_agree_with_float64(place, wrap):
    import warpsmith.torch  # noqa: F401

    block, x = Block().to(place).bfloat16(), random(place, 2, 16, 128)
    expected = reference_gradients(block, x)
    wrap(block)(x).backward()
    assert_same_gradients(block, expected)


@pytest.mark.parametrize("wrap", [lambda block: block, compiled], ids=["eager", "compiled"])
def test_autocast(place, wrap):
    block, x = Block().to(place), torch.randn(2, 16, 128, device=place)
    expected = reference_gradients(block, x)
    with torch.autocast(place, torch.bfloat16):
        loss = wrap(block)(x)
        with torch.no_grad():
            assert block.q(x).dtype == torch.bfloat16
    loss.backward()
    assert_same_gradients(block, expected)


def test_one_graph_serves_any_length_and_can_be_stored(place):
    block = Block().to(place).bfloat16().requires_grad_(False)
    x, longer = (random(place, 2, length, 128, grad=False) for length in (16, 21))
    exported = torch.export.export(block, (x,), dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}])
    torch.export.save(exported, file := io.BytesIO())
    assert torch.equal(torch.export.load(file).module()(longer), block(longer))
    run = compiled(block, dynamic=True)
    run(x)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(run(longer), block(longer))


def test_meta_tensors_give_shapes():
    a, b = torch.empty(7, 5, 64, device="meta").half(), torch.empty(64, 3, device="meta").half()
    assert kernels.matmul(a, b).shape == (7, 5, 3)
    with pytest.raises(ws.ArgumentError, match="'a' must be"):
        kernels.matmul(b, b)


@pytest.mark.gpu
def test_inductor_and_cuda_graphs():
    if ws.gpu.current().arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    block = Block().cuda().bfloat16()
    run = compiled(block, backend="inductor", mode="reduce-overhead")
    for _ in range(4):
        x = random("cuda", 2, 16, 128, grad=False)
        block.zero_grad()
        expected = reference_gradients(block, x)
        run(x).backward()
        assert_same_gradients(block, expected)


def test_a_function_may_make_a_scalar_on_the_cpu(place):
    def masked(a):
        return kernels.matmul(a, a.T, epilogue=lambda x, i, j: x.where(j <= i, torch.tensor(0.0)))

    a = random(place, 32, 128, grad=False)
    for run in masked, compiled(masked):
        assert_near(run(a), (a.double() @ a.double().T).tril())


def test_the_backward_pass_of_an_emulated_call_is_emulated():
    x = random("cpu", 8, 128)
    with ws.emulating():
        y = kernels.transpose(x)
    y.backward(y.detach())
    assert torch.equal(x.grad, x)


def test_a_number_may_not_be_a_tensor(place):
    x, number = random(place, 1, 1, 8, 64), torch.tensor(2.0, device=place, requires_grad=True)
    for name in "scale", "softcap":
        with pytest.raises(ws.ArgumentError, match=f"'{name}' must be"):
            kernels.attention(x, x, x, **{name: number})
    with pytest.raises(ws.ArgumentError, match="'eps' must be a number"):
        kernels.rms_norm(x, x[0, 0, 0], number)
    with pytest.raises(ws.ArgumentError, match="'scale_a' requires grad"):
        kernels.matmul(x.detach(), x.detach().mT, scale_a=number).sum().backward()


@pytest.mark.parametrize(
    "wrap", [lambda f: f, functools.partial(torch.compile, backend="aot_eager")]
)
def test_numpys_arrays_may_change_before_the_backward_pass(wrap):
    gains, bias = np.ones(8, "float32"), np.ones(8, "float32")
    a, b = torch.ones(8, 16).bfloat16().requires_grad_(), torch.ones(16, 8).bfloat16()
    functions = [
        lambda a: kernels.matmul(a, b, epilogue=lambda x, i, j: x * gains[j]),
        lambda a: kernels.matmul(a, b, bias=bias, epilogue=lambda x, i, j: x.relu()),
    ]
    with ws.emulating("sm_90a"):
        results = [wrap(f)(a).sum() for f in functions]
        gains[:], bias[:] = 2, -100
        for result in results:
            assert (torch.autograd.grad(result, a)[0] == 8).all()
    torch.compiler.reset()


@pytest.mark.parametrize("size, gain", [(1e-3, 1e5), (1e3, 1e-8)])
@pytest.mark.parametrize("way", ["out", "epilogue", "grouped"])
def test_float16_gradients_that_fit_are_right(place, way, size, gain):
    a, b = ((torch.rand(16, 16, device=place) * size).half().requires_grad_() for _ in "ab")
    out, grad = torch.empty(16, 16, device=place), torch.rand(16, 16, device=place).half()
    if way == "epilogue":
        gains = torch.tensor(gain, device=place)
        y = kernels.matmul(a, b, epilogue=lambda x, i, j: x * gains)
    elif way == "out":
        y = kernels.matmul(a, b, out) * gain
    else:
        ends = torch.tensor([16], dtype=torch.int32, device=place)
        y = kernels.grouped_matmul(a, b[None], ends, out) * gain
    expected = grad.double() @ b.double().T * gain, a.double().T @ grad.double() * gain
    for ours, exact in zip(torch.autograd.grad(y, (a, b), grad), expected, strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=5e-3, atol=0)


def test_a_float16_bias_sums_a_gradient_that_it_cannot_hold(place):
    a, bias = torch.ones(2, 16, device=place).half(), torch.zeros(2, device=place).half()
    y = kernels.matmul(a, a.T, torch.empty(2, 2, device=place), bias=bias.requires_grad_())
    y.backward(torch.tensor([[1e5, 1], [8 - 1e5, 2]], device=place))
    assert bias.grad.tolist() == [8, 3]


def test_precompile_follows_autocast(place, monkeypatch):
    x, w = torch.randn(4, 16, device=place), torch.randn(16, 24, device=place)
    with torch.autocast(place, torch.bfloat16):
        assert kernels.precompile(w, x, max_rows=4) == 1
        monkeypatch.setattr(ws.executable, "compile", None)
        assert_near(kernels.matmul(x, w), x.double() @ w.double(), 1e-2)
