"""A small transformer block: on the library, or in float64 on torch's own functions."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from warpsmith import kernels


class Linear(nn.Linear):
    activation = None

    def forward(self, x):
        if x.dtype == torch.float64:
            y = F.linear(x, self.weight, self.bias)
            return F.gelu(y) if self.activation else y
        return kernels.matmul(x, self.weight.T, bias=self.bias, epilogue=self.activation)


class Up(Linear):
    @staticmethod
    def activation(x, i, j):
        return F.gelu(x)


class Block(nn.Module):
    """It returns a loss."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(128) + 0.5)
        self.q, self.v, self.o, self.down = (Linear(128, 128) for _ in range(4))
        self.k, self.up = Linear(128, 128, bias=False), Up(128, 128)

    def forward(self, x):
        exact = x.dtype == torch.float64
        y = F.rms_norm(x, (128,), self.gain, 1e-6) if exact else kernels.rms_norm(x, self.gain)
        q, k, v = (f(y).unflatten(2, (-1, 64)).transpose(1, 2) for f in (self.q, self.k, self.v))
        if exact:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            mixed = kernels.attention(q, k, v, causal=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        x = x + self.down(self.up(x))
        shares = x.softmax(-1) if exact else kernels.softmax(x)
        return -shares[..., :8].float().log().mean()


def reference_gradients(block, x):
    exact = copy.deepcopy(block).double()
    exact(x.double()).backward()
    return {name: parameter.grad for name, parameter in exact.named_parameters()}


def assert_near(got, expected, tolerance=2e-2):
    assert got.shape == expected.shape
    error = (got.double() - expected.double()).norm() / expected.double().norm()
    assert error < tolerance, error


def assert_same_gradients(block, expected):
    for name, parameter in block.named_parameters():
        grad = parameter.grad
        assert_near(grad.full_tensor() if hasattr(grad, "full_tensor") else grad, expected[name])
