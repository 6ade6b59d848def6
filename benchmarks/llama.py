"""Eight layers of Llama-3-8B's shape, with random weights: examples/llama beside torch.compile.

The peer is the same Hugging Face model with cuBLAS and cuDNN, and each layer and the loss
compiled. Both use torch's fused AdamW. It needs transformers, and 50 GB on the GPU.
"""

from __future__ import annotations

import copy
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import sustained
import torch
from report import OURS, Row
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import LlamaConfig, LlamaForCausalLM

sys.path.append(str(Path(__file__).parents[1] / "examples" / "llama"))
example = importlib.import_module("swap")

PEER = "torch.compile"
CONFIG = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "use_cache": False,
}
BATCH, LENGTH, KEYS = 2, 4096, 4096
STEPS, TURN = 50, 5  # The models take turns of this many steps.


def measure() -> Iterator[Row]:
    ours, peer = models()
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        yield from (decoding(ours, peer, batch) for batch in (1, 32))
        yield training({OURS: trainer(ours), PEER: trainer(peer)})


def models() -> tuple[LlamaForCausalLM, LlamaForCausalLM]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        peer = LlamaForCausalLM._from_config(LlamaConfig(**CONFIG), dtype=torch.bfloat16)
    ours = example.swap(copy.deepcopy(peer))
    peer.loss_function = torch.compile(peer.loss_function, dynamic=False)
    for module in *peer.model.layers, peer.model.norm, peer.model.rotary_emb, ours.model.rotary_emb:
        module.compile(fullgraph=True, dynamic=False)
    return ours, peer


def trainer(model: LlamaForCausalLM) -> Callable[[torch.Tensor], torch.Tensor]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def train(tokens: torch.Tensor) -> torch.Tensor:
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return train


def text() -> torch.Tensor:
    """Tokens of Zipf's distribution, so that there is something to learn."""
    uniform = torch.rand(BATCH, LENGTH, device="cuda")
    return (CONFIG["vocab_size"] ** uniform).long() - 1


def training(trainers: dict[str, Callable[[torch.Tensor], torch.Tensor]]) -> Row:
    """The first turn compiles, and is not timed."""
    losses: dict[str, list[torch.Tensor]] = {name: [] for name in trainers}
    times: dict[str, list[float]] = {name: [] for name in trainers}
    for turn in range(STEPS // TURN):
        batches = [text() for _ in range(TURN)]
        for name in list(trainers)[:: -1 if turn % 2 else 1]:
            torch.cuda.synchronize()
            began = time.perf_counter()
            losses[name] += map(trainers[name], batches)
            torch.cuda.synchronize()
            times[name].append(1e6 * (time.perf_counter() - began) / TURN)
    ours, peer = (torch.stack(losses[name]) for name in (OURS, PEER))
    gap = ((ours - peer).abs() / peer).max().item()
    print(f"loss from {peer[0]:.3f} to {peer[-1]:.3f}; ours is never more than {gap:.2%} from it")
    if not gap < 0.02:
        raise SystemExit(f"the losses part: {ours.tolist()} beside {peer.tolist()}")
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    return Row("Llama", f"training step, {BATCH} x {LENGTH} tokens", medians)


class LastSlot:
    """One layer's contiguous cache, full but for this step's key, so that cuDNN needs no mask."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.keys, self.values = keys, values
        self.position = torch.tensor([KEYS - 1], device="cuda")

    def update(self, k: torch.Tensor, v: torch.Tensor, _: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.keys.index_copy_(2, self.position, k), self.values.index_copy_(
            2, self.position, v
        )


@torch.no_grad()
def decoders(
    ours: LlamaForCausalLM, peer: LlamaForCausalLM, batch: int
) -> dict[str, Callable[[torch.Tensor], torch.Tensor]]:
    paged = example.PagedCache.empty(ours, batch, KEYS)

    def contiguous(pages: torch.Tensor) -> torch.Tensor:
        return pages.normal_()[paged.table].flatten(1, 2).transpose(1, 2).contiguous()

    caches = [
        LastSlot(contiguous(k), contiguous(v))
        for k, v in zip(paged.keys, paged.values, strict=True)
    ]
    positions = torch.full((batch, 1), KEYS - 1, device="cuda")

    def our_step(tokens: torch.Tensor) -> torch.Tensor:
        paged.lengths.fill_(KEYS - 1)
        return example.step(ours, paged, tokens)

    def peer_step(tokens: torch.Tensor) -> torch.Tensor:
        x = peer.model.embed_tokens(tokens)
        angles = peer.model.rotary_emb(x, positions)
        for layer, cache in zip(peer.model.layers, caches, strict=True):
            layer.self_attn.layer_idx = 0  # or each layer would be compiled anew
            x = layer(x, position_embeddings=angles, past_key_values=cache)
        return peer.lm_head(peer.model.norm(x))[:, 0]

    return {OURS: our_step, PEER: peer_step}


@torch.no_grad()
def decoding(ours: LlamaForCausalLM, peer: LlamaForCausalLM, batch: int) -> Row:
    tokens = torch.randint(CONFIG["vocab_size"], (batch, 1), device="cuda")
    case = f"decoding step, batch {batch}, {KEYS} keys"
    return sustained.race("Llama", case, decoders(ours, peer, batch), [[tokens]], tolerance=5e-2)
