"""The gradients of a product of torch tensors, which are two more products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Multiply = Callable[[Any, Any], Any]


def product_gradients(
    multiply: Multiply, grad: Any, a: Any, b: Any, needs_a: bool, needs_b: bool
) -> tuple[Any, Any]:
    """Those of `a` and `b` that are needed, where leading dimensions broadcast."""
    shape_a, shape_b = a.shape, b.shape
    if b.ndim == 1:
        b, grad = b.unsqueeze(-1), grad.unsqueeze(-1)
    if a.ndim == 1:
        a, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    if b.ndim == 2:  # The sum over the batches is then part of one product.
        a, grad = a.flatten(0, -2), grad.flatten(0, -2)
    grad_a = laid_out_like(a, multiply, grad, b.mT).reshape(shape_a) if needs_a else None
    grad_b = laid_out_like(b, multiply, a.mT, grad).reshape(shape_b) if needs_b else None
    return grad_a, grad_b


def in_range(multiply: Callable[..., Any], shape_of: Callable[[Any, Any], Any]) -> Multiply:
    """`multiply(left, right, out=)` for a float16 matrix and a float32 gradient, in either order.

    Each row of a gradient on the left, or column of one on the right, is brought into float16's
    range by a power of two. The float32 result, of `shape_of(left, right)`, is scaled back.
    """

    def scaled(left: Any, right: Any) -> Any:
        is_left, shape = left.element_size() == 4, shape_of(left, right)
        grad = left if is_left else right
        if grad.numel() == 0:
            return multiply(left.half(), right.half())
        largest = grad.detach().abs().nan_to_num(0, 0).amax(-1 if is_left else -2, keepdim=True)
        if largest.ndim > len(shape):  # Groups, which share the result's columns.
            largest = largest.amax(0)
        scale = (largest.log2().floor() - 14).clamp(min=-126).exp2()
        narrow = (grad / scale).half()
        operands = (narrow, right) if is_left else (left, narrow)
        return multiply(*operands, out=grad.new_empty(shape)) * scale

    return scaled


def laid_out_like(x: Any, multiply: Multiply, left: Any, right: Any) -> Any:
    """`left @ right`. Autograd would copy the gradient of `weight.T` if it were row-major."""
    if x.stride(-2) == 1 and x.stride(-1) != 1:
        return multiply(right.mT, left.mT).mT.sum_to_size(x.shape).to(x.dtype)
    return multiply(left, right).sum_to_size(x.shape).to(x.dtype)
