"""Attention under autograd, against autograd's own gradients of the definition in float64."""

import pytest

import warpsmith as ws
from warpsmith.kernels import attention, varlen_attention

torch = pytest.importorskip("torch")


def leaves(place, *shapes):
    return [torch.randn(shape, device=place).bfloat16().requires_grad_() for shape in shapes]


def definition(q, k, v, score_mod=lambda score, *_: score):
    """Causal attention of (heads, length, head_dim) arrays, where `k` and `v` have one head."""
    scores = q.double() @ k.double().mT * q.shape[-1] ** -0.5
    h, i, j = torch.meshgrid(
        *(torch.arange(n, device=q.device) for n in scores.shape), indexing="ij"
    )
    scores = score_mod(scores, 0, h, i, j).masked_fill(j > i, -torch.inf)
    return scores.softmax(-1) @ v.double(), scores.logsumexp(-1)


def assert_same_gradients(loss, expected, inputs):
    gradients = (torch.autograd.grad(x, inputs, materialize_grads=True) for x in (loss, expected))
    for actual, wanted in zip(*gradients, strict=True):
        assert (actual - wanted).float().norm() <= 1e-2 * wanted.float().norm()


@pytest.mark.parametrize("weight", [0, 1])
def test_both_results_have_gradients_through_a_score_mod(place, weight):
    q, k, v = inputs = leaves(place, (1, 2, 70, 16), (1, 1, 70, 16), (1, 1, 70, 16))
    gains = torch.tensor([0.5, 2.0], device=place)

    def score_mod(score, b, h, i, j):
        return torch.tanh(score * gains[h]) * 3

    def loss(out, lse):
        return out.square().sum() + lse.sum() if weight else lse.square().sum()

    results = attention(q, k, v, causal=True, score_mod=score_mod, return_lse=True)
    assert_same_gradients(loss(*results), loss(*definition(q[0], k[0], v[0], score_mod)), inputs)


def test_packed_sequences_have_gradients(place):
    inputs = leaves(place, (90, 2, 16), (90, 1, 16), (90, 1, 16))
    offsets = torch.tensor([0, 20, 90], dtype=torch.int32, device=place)
    out = varlen_attention(*inputs, offsets, offsets, causal=True, deterministic=True)
    parts = zip(*(x.transpose(0, 1).split([20, 70], 1) for x in inputs), strict=True)
    expected = sum(definition(*part)[0].square().sum() for part in parts)
    assert_same_gradients(out.square().sum(), expected, inputs)


def test_a_tensor_of_a_score_mod_cannot_have_a_gradient(place):
    q, bias = leaves(place, (1, 1, 8, 16), (8, 8))
    with pytest.raises(ws.ArgumentError, match="reads a tensor that requires grad"):
        attention(q, q, q, score_mod=lambda score, b, h, i, j: score + bias[i, j]).sum().backward()
