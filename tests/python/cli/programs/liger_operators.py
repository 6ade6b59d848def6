"""liger-kernel's operators against torch, values and gradients, as a GPU's user would test them."""

import pytest
import torch
import torch.nn.functional as F
from liger_kernel import transformers as liger
from liger_kernel.transformers import functional as LF

ROWS, WIDTH = 6, 72
MATRIX, VECTOR = (ROWS, WIDTH), (WIDTH,)
LABELS = torch.tensor([3, 71, -100, 0, 40, 9], device="cuda")
ANGLES = torch.randn(1, 5, 8, device="cuda").repeat(1, 1, 2)
TARGET = torch.randn(MATRIX, device="cuda").softmax(-1)


def rope(q, k):
    def turn(x):
        first, second = x.chunk(2, -1)
        return x * ANGLES.cos() + torch.cat([-second, first], -1) * ANGLES.sin()

    return turn(q), turn(k)


def jsd(x):
    p, q = TARGET, x.softmax(-1)
    mean = (p + q) / 2
    return (p * (p / mean).log() + q * (q / mean).log()).sum() / 2 / ROWS


def sparsemax(x):
    ordered = x.sort(-1, descending=True).values
    thresholds = (ordered.cumsum(-1) - 1) / torch.arange(1, WIDTH + 1, device=x.device)
    return (x - thresholds.max(-1, keepdim=True).values).relu()


def poly_norm(x, w, b):
    return sum(w[i] * F.rms_norm(x ** (3 - i), VECTOR, eps=1e-6) for i in range(3)) + b


# liger's function, torch's, and the shapes of their arguments
OPERATORS = {
    "rms_norm": (
        lambda x, w: LF.liger_rms_norm(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, VECTOR, w, 1e-6),
        [MATRIX, VECTOR],
    ),
    "fused_add_rms_norm": (
        lambda x, r, w: LF.liger_fused_add_rms_norm(x, r, w, 1e-6),
        lambda x, r, w: (F.rms_norm(x + r, VECTOR, w, 1e-6), x + r),
        [MATRIX, MATRIX, VECTOR],
    ),
    "layer_norm": (
        lambda x, w, b: LF.liger_layer_norm(x, w, b, 1e-6),
        lambda x, w, b: F.layer_norm(x, VECTOR, w, b, 1e-6),
        [MATRIX, VECTOR, VECTOR],
    ),
    "group_norm": (
        lambda x, w, b: LF.liger_group_norm(x, w, b, 4, 2, 1e-6),
        lambda x, w, b: F.group_norm(x, 2, w, b, 1e-6),
        [(2, 4, 32), (4,), (4,)],
    ),
    "poly_norm": (lambda *xs: LF.liger_poly_norm(*xs, 1e-6), poly_norm, [MATRIX, (3,), ()]),
    "dyt": (
        LF.liger_dyt,
        lambda x, a, w, b: w * torch.tanh(a * x) + b,
        [MATRIX, (1,), VECTOR, VECTOR],
    ),
    "swiglu": (LF.liger_swiglu, lambda a, b: F.silu(a) * b, [MATRIX, MATRIX]),
    "geglu": (LF.liger_geglu, lambda a, b: F.gelu(a, approximate="tanh") * b, [MATRIX, MATRIX]),
    "softmax": (LF.liger_softmax, lambda x: x.softmax(-1), [MATRIX]),
    "sparsemax": (LF.liger_sparsemax, sparsemax, [MATRIX]),
    "rope": (
        lambda q, k: LF.liger_rope(q, k, ANGLES.cos(), ANGLES.sin()),
        rope,
        [(1, 4, 5, 16), (1, 2, 5, 16)],
    ),
    "cross_entropy": (
        lambda x: liger.LigerCrossEntropyLoss()(x, LABELS),
        lambda x: F.cross_entropy(x, LABELS),
        [MATRIX],
    ),
    "fused_linear_cross_entropy": (
        lambda x, w: liger.LigerFusedLinearCrossEntropyLoss()(w, x, LABELS),
        lambda x, w: F.cross_entropy(x @ w.T, LABELS),
        [(ROWS, 16), (WIDTH, 16)],
    ),
    "kl_div": (
        lambda x: liger.LigerKLDIVLoss(reduction="batchmean")(x.log_softmax(-1), TARGET),
        lambda x: F.kl_div(x.log_softmax(-1), TARGET, reduction="batchmean"),
        [MATRIX],
    ),
    "jsd": (lambda x: liger.LigerJSD()(x.log_softmax(-1), TARGET.log()), jsd, [MATRIX]),
    "tvd": (
        lambda x: liger.LigerTVDLoss()(x.softmax(-1), TARGET),
        lambda x: (x.softmax(-1) - TARGET).abs().sum() / 2 / ROWS,
        [MATRIX],
    ),
}


def values_and_gradients(function, shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]
    outputs = function(*(x.clone() for x in inputs))  # Some operators work in place.
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    values = [y.detach().clone() for y in outputs]
    sum((y * torch.randn(y.shape, device="cuda")).sum() for y in outputs).backward()
    return values, [x.grad for x in inputs]


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name):
    ours, reference, shapes = OPERATORS[name]
    expected = values_and_gradients(reference, shapes)
    torch.testing.assert_close(values_and_gradients(ours, shapes), expected, rtol=1e-4, atol=1e-4)
