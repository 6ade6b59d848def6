"""Swaps Warpsmith into a Hugging Face Llama, for training and for generation with a paged cache.

    model = swap(LlamaForCausalLM.from_pretrained(name, dtype=torch.bfloat16).cuda())
    model(input_ids=tokens, labels=tokens).loss.backward()
    generate(model, [[1, 2, 3], [4, 5]], new_tokens=20)

Run as a script, it does both with a small random model: on Hopper, or else in the emulator.
"""

import contextlib

import fused
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

import warpsmith as ws
from warpsmith.kernels import matmul, paged_attention, rms_norm, varlen_attention


class Linear(nn.Linear):
    def forward(self, x):
        return matmul(x, self.weight.T, bias=self.bias)

    def add_to(self, residual, x):
        """A tensor that an epilogue reads gets no gradient, so only inference can fuse the sum."""
        if torch.is_grad_enabled():
            return residual + self(x)
        return matmul(x, self.weight.T, bias=self.bias, epilogue=lambda y, i, j: y + residual[i, j])


def joined(*parts):
    """One layer that computes the outputs of all of these."""
    layer = Linear(parts[0].in_features, sum(x.out_features for x in parts), False, device="meta")
    for name in "weight", "bias":
        if (first := getattr(parts[0], name)) is not None:
            whole = torch.cat([getattr(x, name).detach() for x in parts]) if parts[1:] else None
            setattr(
                layer, name, first if whole is None else nn.Parameter(whole, first.requires_grad)
            )
    return layer


class Norm(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.weight, self.eps = norm.weight, norm.variance_epsilon

    def forward(self, x):
        return rms_norm(x, self.weight, self.eps)


class Layer(nn.Module):
    """A decoder layer, with one product for Q, K and V, and one for the gate and the up branch."""

    def __init__(self, layer, config):
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.index, self.width = attention.layer_idx, config.intermediate_size
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.size = attention.head_dim
        self.input_layernorm = Norm(layer.input_layernorm)
        self.qkv_proj = joined(attention.q_proj, attention.k_proj, attention.v_proj)
        self.o_proj = joined(attention.o_proj)
        self.post_attention_layernorm = Norm(layer.post_attention_layernorm)
        self.gate_up_proj = joined(mlp.gate_proj, mlp.up_proj)
        self.down_proj = joined(mlp.down_proj)

    def forward(self, hidden_states, position_embeddings, starts=None, paged=None, **_):
        batch, length, hidden = hidden_states.shape
        x = hidden_states.reshape(-1, hidden)
        qkv = self.qkv_proj(self.input_layernorm(x)).view(len(x), -1, self.size)
        cos, sin = (angles.reshape(-1, self.size) for angles in position_embeddings)
        sizes = {"heads": self.heads, "kv_heads": self.kv_heads, "size": self.size}
        if paged is None:
            q, k, v = fused.rope(qkv, cos, sin, **sizes)
            mixed = varlen_attention(q, k, v, starts, starts, causal=True)
        else:
            k, v = paged.keys[self.index], paged.values[self.index]
            slots = paged.slots, k.flatten(0, 1), v.flatten(0, 1)
            q = fused.rope_and_append(qkv, cos, sin, *slots, **sizes)
            q = q.view(batch, length, self.heads, self.size).transpose(1, 2)
            mixed = paged_attention(q, k, v, paged.table, paged.lengths).transpose(1, 2)
        x = self.o_proj.add_to(x, mixed.reshape(len(x), -1))
        gate_up = self.gate_up_proj(self.post_attention_layernorm(x))
        x = self.down_proj.add_to(x, fused.swiglu(gate_up, width=self.width))
        return x.view(batch, length, hidden)


def find_sequences(model, args, options):
    """Gives the layers the first token of each sequence. Several may be packed in one row."""
    mask, positions = options.get("attention_mask"), options.get("position_ids")
    caches = [options.get(name) for name in ("past_key_values", "cache")]  # by version
    if args or options.get("use_cache") or any(each is not None for each in caches):
        raise ValueError("pass the model's arguments by keyword, and use generate() for a cache")
    if mask is not None and (mask.ndim != 2 or not mask.all()):
        raise ValueError("pack the sequences, with position_ids, in place of padding them")
    if "paged" in options:
        return None
    tokens = options["input_ids"] if options["input_ids"] is not None else options["inputs_embeds"]
    batch, length = tokens.shape[:2]
    if positions is None:
        starts = torch.arange(0, batch * length + 1, length, device=tokens.device)
    else:
        is_first = positions.diff(prepend=positions[:, :1]).expand(batch, length) != 1
        starts = nn.functional.pad(is_first.flatten().nonzero()[:, 0], (0, 1), value=batch * length)
    return args, {**options, "starts": starts.int()}


def next_token_loss(logits, labels, vocab_size, num_items_in_batch=None, shift_labels=None, **_):
    """The loss function of transformers, without a copy of the logits in float32."""
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=-100)
    labels = shift_labels.flatten()
    total = fused.cross_entropy(logits.view(-1, vocab_size), labels, width=vocab_size).sum()
    return total / ((labels >= 0).sum() if num_items_in_batch is None else num_items_in_batch)


def swap(model):
    """Replaces the model's layers in place. Its joined weights have new names in `state_dict`."""
    config, decoder = model.config, model.model
    if config.hidden_act != "silu" or config.attention_dropout:
        raise ValueError("the model must use SiLU, and no dropout")
    for index, layer in enumerate(decoder.layers):
        decoder.layers[index] = Layer(layer, config)
    decoder.norm, model.lm_head = Norm(decoder.norm), joined(model.lm_head)
    model.loss_function = next_token_loss
    # For an implementation that it does not know, transformers makes no mask.
    config._attn_implementation, config.use_cache = "warpsmith", False
    decoder.register_forward_pre_hook(find_sequences, with_kwargs=True)
    return model


class PagedCache:
    """Keys and values in pages. Row b of `table` has the pages of request b, in any order."""

    def __init__(self, keys, values, table, lengths):
        self.keys, self.values, self.table, self.lengths = keys, values, table, lengths
        self.slots = None

    @staticmethod
    def empty(model, batch, capacity, page_size=16):
        config, like = model.config, model.lm_head.weight
        pages = batch * -(-capacity // page_size)
        shape = pages, page_size, config.num_key_value_heads, config.head_dim
        keys, values = ([like.new_empty(shape) for _ in model.model.layers] for _ in range(2))
        table = torch.randperm(pages, device=like.device, dtype=torch.int32).view(batch, -1)
        return PagedCache(keys, values, table, table.new_zeros(batch))

    def request(self, b):
        """A view of one request."""
        return PagedCache(self.keys, self.values, self.table[b : b + 1], self.lengths[b : b + 1])

    def extend(self, count):
        """Makes room for `count` more tokens of each request, and returns their positions."""
        page_size = self.keys[0].shape[1]
        positions = self.lengths[:, None] + torch.arange(count, device=self.lengths.device)
        pages = self.table.gather(1, positions // page_size)
        self.slots = torch.add(positions % page_size, pages, alpha=page_size).flatten()
        self.lengths += count
        return positions


@torch.no_grad()
def step(model, cache, tokens):
    """Appends (batch, count) tokens and gives the next logits, without waiting for the GPU."""
    positions = cache.extend(tokens.shape[1])
    outputs = model(input_ids=tokens, position_ids=positions, paged=cache, logits_to_keep=1)
    return outputs.logits[:, 0]


def generate(model, prompts, new_tokens):
    """Continues lists of tokens greedily. On a GPU, one CUDA graph serves every decoding step."""
    device = model.lm_head.weight.device
    cache = PagedCache.empty(model, len(prompts), max(map(len, prompts)) + new_tokens)
    logits = [
        step(model, cache.request(b), torch.tensor([prompt], device=device))
        for b, prompt in enumerate(prompts)
    ]
    latest = torch.cat(logits).argmax(1, keepdim=True)
    generated, graph = [latest.clone()], None

    def decode():
        latest.copy_(step(model, cache, latest).argmax(1, keepdim=True))

    while len(generated) < new_tokens:
        graph.replay() if graph else decode()
        generated.append(latest.clone())
        if device.type == "cuda" and graph is None:  # The first step has compiled the kernels.
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                decode()
    return torch.cat(generated, 1)[:, :new_tokens].tolist()


def tiny_llama():
    config = LlamaConfig(
        vocab_size=128,
        hidden_size=128,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    return LlamaForCausalLM(config).bfloat16()


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with ws.emulating("sm_90a", check=False) if device == "cpu" else contextlib.nullcontext():
        model = swap(tiny_llama().to(device))
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
        counting = torch.arange(32, device=device)[None]
        for _ in range(20):
            loss = model(input_ids=counting, labels=counting).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(f"loss {loss.item():.3f}")
        print(generate(model, [[3, 4, 5], [0, 1]], new_tokens=5))
