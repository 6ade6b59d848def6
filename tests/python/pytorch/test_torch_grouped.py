"""The gradients of `grouped_matmul`, against autograd on a loop over the groups in float64."""

import pytest

import warpsmith as ws
from warpsmith.kernels import grouped_matmul

torch = pytest.importorskip("torch")
ENDS = [5, 5, 30, 37]


def integers(*shape, device):
    return torch.randint(-2, 3, shape, device=device).bfloat16()


def looped(a, b, a_rows=None):
    spans = list(map(slice, [0, *ENDS], ENDS))
    if b.dim() == 2:
        return torch.stack([a[:, each] @ b[each] for each in spans])
    if a_rows is not None:
        a = torch.stack([a[i] if 0 <= i < len(a) else a.new_zeros(24) for i in a_rows.tolist()])
    parts = [a[each] @ matrix for each, matrix in zip(spans, b, strict=True)]
    return torch.cat([*parts, a.new_zeros(len(a) - ENDS[-1], b.shape[2])])


@pytest.mark.parametrize("form", ["k_major", "n_major", "gathered", "along_k", "compiled"])
def test_the_gradients_are_exact(place, form):
    a, b, a_rows = integers(40, 24, device=place), integers(4, 16, 24, device=place).mT, None
    if form == "n_major":
        b = b.contiguous()
    elif form == "along_k":
        a, b = a.T, integers(40, 16, device=place)
    elif form != "k_major":
        a, a_rows = a[:9].clone(), torch.randint(-1, 11, (40,), device=place, dtype=torch.int32)
    offsets = torch.tensor(ENDS, dtype=torch.int32, device=place)
    multiply = grouped_matmul
    if form == "compiled":
        multiply = torch.compile(multiply, fullgraph=True, backend="aot_eager")
    ours = a.requires_grad_(), b.requires_grad_()
    exact = [x.detach().double().requires_grad_() for x in ours]
    c, expected = multiply(*ours, offsets, a_rows=a_rows), looped(*exact, a_rows)
    grad = integers(*c.shape, device=place)
    found = c, *torch.autograd.grad(c, ours, grad)
    wanted = expected, *torch.autograd.grad(expected, exact, grad.double())
    for x, y in zip(found, wanted, strict=True):
        assert torch.equal(x.double(), y)
    assert found[2].stride() == b.stride()


def test_fp8_has_no_gradient(place):
    a = integers(40, 32, device=place).to(torch.float8_e4m3fn).requires_grad_()
    b = integers(4, 16, 32, device=place).to(torch.float8_e4m3fn).mT
    with pytest.raises(ws.ArgumentError, match="gradient"):
        grouped_matmul(a, b, torch.tensor(ENDS, device=place)).sum().backward()


@pytest.mark.gpu
def test_a_cuda_graph_reads_the_offsets_at_each_replay(needs_hopper):
    a, b = integers(40, 24, device="cuda"), integers(4, 16, 24, device="cuda").mT
    offsets = torch.zeros(4, dtype=torch.int32, device="cuda")
    grouped_matmul(a, b, offsets)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        c = grouped_matmul(a, b, offsets)
    graph.replay()
    assert not c.any()
    offsets.copy_(torch.tensor(ENDS))
    graph.replay()
    assert torch.equal(c.double(), looped(a.double(), b.double()))
