"""examples/llama, against the Hugging Face model that it was made from, in float64."""

import copy
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
sys.path += [str(Path(__file__).parent), str(Path(__file__).parents[3] / "examples" / "llama")]
import fused  # noqa: E402
import swap  # noqa: E402
from transformer import assert_near  # noqa: E402


@pytest.fixture
def models(place):
    original = swap.tiny_llama().to(place)
    with torch.no_grad():
        for layer in original.model.layers:  # so that attention is not uniform
            layer.self_attn.q_proj.weight *= 5
            layer.self_attn.k_proj.weight *= 5
    return swap.swap(copy.deepcopy(original)), original.double()


@pytest.mark.parametrize("packed", [False, True])
def test_training(models, place, packed):
    ours, exact = models
    tokens = torch.randint(128, (2, 12), device=place)
    positions = torch.tensor([[*range(5), *range(7)], range(12)], device=place) if packed else None
    options = {"input_ids": tokens, "labels": tokens, "position_ids": positions, "use_cache": False}
    got, expected = ours(**options), exact(**options)
    assert_near(got.logits, expected.logits)
    assert_near(got.loss, expected.loss, 1e-3)
    (got.loss + expected.loss).backward()
    assert_near(ours.lm_head.weight.grad, exact.lm_head.weight.grad)
    assert_near(ours.model.embed_tokens.weight.grad, exact.model.embed_tokens.weight.grad)
    layer, (attention, mlp) = ours.model.layers[0], list(exact.model.layers[0].children())[:2]
    qkv = [x.weight.grad for x in (attention.q_proj, attention.k_proj, attention.v_proj)]
    for grad, wanted in zip(layer.qkv_proj.weight.grad.split([128, 64, 64]), qkv, strict=True):
        assert_near(grad, wanted, 3e-2)
    gate_up = torch.cat([mlp.gate_proj.weight.grad, mlp.up_proj.weight.grad])
    assert_near(layer.gate_up_proj.weight.grad, gate_up)


def test_the_loss_of_rows_that_take_several_tiles(place):
    logits = (5 * torch.randn(3, 5000, device=place)).bfloat16().requires_grad_()
    labels, grad = torch.tensor([4999, -100, 7], device=place), torch.randn(3, device=place)
    got = fused.cross_entropy(logits, labels, width=5000)
    expected = torch.nn.functional.cross_entropy(logits.double(), labels, reduction="none").float()
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, logits, grad) for y in (got, expected)))


def test_generation(models, place):
    """Each token is the best, to within rounding. The longer request passes into a second page."""
    ours, exact = models
    prompts = [[5], list(range(20, 34))]
    for prompt, tokens in zip(prompts, swap.generate(ours, prompts, 4), strict=True):
        whole = torch.tensor([prompt + tokens], device=place)
        logits = exact(input_ids=whole).logits[0, len(prompt) - 1 : -1]
        assert (logits.max(1).values - logits[range(4), tokens] < 0.01).all()


def test_a_step_gives_the_logits_of_the_whole_sequence(models, place):
    ours, exact = models
    tokens, cache = torch.randint(128, (2, 17), device=place), swap.PagedCache.empty(ours, 2, 17)
    expected = exact(input_ids=tokens).logits
    assert_near(swap.step(ours, cache, tokens[:, :16]), expected[:, 15])
    assert_near(swap.step(ours, cache, tokens[:, 16:]), expected[:, 16])


def test_padding_is_refused(models, place):
    tokens = torch.ones(1, 3, dtype=torch.long, device=place)
    with pytest.raises(ValueError, match="in place of padding"):
        models[0](input_ids=tokens, attention_mask=torch.tensor([[0, 1, 1]], device=place))
