"""Decoding from a CUDA graph, beside torch's own kernel."""

import pytest

import warpsmith as ws

torch = pytest.importorskip("torch")


@pytest.mark.gpu
def test_one_graph_serves_any_lengths_repeatably_and_as_accurately_as_torch():
    torch.manual_seed(0)
    q = 3 * torch.randn(3, 8, 1, 128, device="cuda", dtype=torch.bfloat16)
    cache = torch.randn(2, 900, 16, 2, 128, device="cuda", dtype=torch.bfloat16)
    table = torch.randperm(900, device="cuda").int().view(3, 300)
    lengths = torch.zeros(3, device="cuda", dtype=torch.int32)
    assert not ws.kernels.paged_attention(q, *cache, table, lengths).any()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ws.kernels.paged_attention(q, *cache, table, lengths)

    attend = torch.nn.functional.scaled_dot_product_attention
    for step in [4800, 2, 700], [17, 4799, 64], [300, 300, 300]:
        lengths.copy_(torch.tensor(step))
        graph.replay()
        assert torch.equal(out, ws.kernels.paged_attention(q, *cache, table, lengths))
        for b, n in enumerate(step):
            k, v = cache[:, table[b]].flatten(1, 2)[:, None, :n].transpose(2, 3)
            request = q[b : b + 1], k, v
            exact = attend(*(x.double() for x in request), enable_gqa=True)
            of_torch = attend(*request, enable_gqa=True)
            assert (out[b] - exact).norm() <= 2 * (of_torch - exact).norm()
