"""flash-linear-attention's chunked operators against their recurrences, values and gradients."""

import pytest
import torch
import torch.nn.functional as F
import triton
from fla import ops


def recurrence(q, k, v, decay, beta=None):
    """The state decays, and gains each key's value; with `beta`, by the delta rule."""
    state, outputs = q.new_zeros(*q[:, 0].shape, v.shape[-1]), []
    decay = decay.reshape(*q.shape[:3], -1, 1).exp()
    for t in range(q.shape[1]):
        key, value, state = k[:, t, :, :, None], v[:, t, :, None], state * decay[:, t]
        if beta is not None:
            value = beta[:, t, :, None, None] * (value - (key * state).sum(-2, keepdim=True))
        state = state + key * value
        outputs.append((q[:, t, :, :, None] * state).sum(-2))
    return torch.stack(outputs, 1) * q.shape[-1] ** -0.5


@pytest.mark.parametrize(
    "name", ["fused_recurrent_gla", "chunk_simple_gla", "chunk_gla", "chunk_gated_delta_rule"]
)
def test_operator(name):
    is_hopper = torch.cuda.get_device_capability()[0] == 9
    if name == "chunk_simple_gla" and is_hopper and triton.__version__.startswith("3.6."):
        pytest.skip("the package refuses this Triton on Hopper")
    torch.manual_seed(0)
    q, k, v, g, grad = torch.randn(5, 1, 80, 1, 64, device="cuda")
    decay = F.logsigmoid(g if name in ("chunk_gla", "fused_recurrent_gla") else g[..., 0]) / 8
    inputs = [x.bfloat16() for x in (q, F.normalize(k, dim=-1), v)] + [decay]
    if "delta" in name:
        inputs.append(g[..., 1].sigmoid().bfloat16())
    ours = [x.clone().requires_grad_() for x in inputs]
    exact = [x.double().requires_grad_() for x in inputs]
    out, expected = getattr(ops, name)(*ours)[0], recurrence(*exact)
    out.backward(grad.to(out))
    expected.backward(grad.to(expected))
    for x, y in [(out, expected), *((x.grad, y.grad) for x, y in zip(ours, exact, strict=True))]:
        assert (x - y).norm() < 0.02 * y.norm()
