"""The short examples in tile values."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

EXAMPLES = Path(__file__).parents[3] / "examples"


def kernel_of(file, name, **constants):
    return runpy.run_path(str(EXAMPLES / file))[name].specialize(**constants)


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


@pytest.mark.parametrize("classes", [3, 1001, 4000])
def test_cross_entropy(device, classes):
    rng = np.random.default_rng(0)
    logits = rng.normal(100, 3, (3, classes)).astype("bfloat16")
    labels = np.array([0, classes - 1, classes // 2], "int32")
    loss, grad = np.full(3, np.nan, "float32"), np.full_like(logits, np.nan)
    kernel = kernel_of("cross_entropy.py", "cross_entropy", classes=classes)
    exe = device.run(kernel, logits, labels, loss, grad)
    p, hit = softmax(logits.astype("float64")), np.arange(classes) == labels[:, None]
    assert_allclose(loss, -np.log(p[hit]), rtol=1e-5, atol=1e-6)
    assert_allclose(grad.astype("float64"), p - hit, rtol=2**-8, atol=1e-6)
    assert exe.resources.stack_bytes == 0


@pytest.mark.parametrize("experts, k", [(8, 2), (60, 4), (256, 8)])
def test_top_k(device, experts, k):
    scores = np.random.default_rng(0).integers(-20, 20, (5, experts)).astype("float32") / 4
    chosen, weights = np.full((5, k), -1, "int32"), np.full((5, k), np.nan, "float32")
    device.run(kernel_of("top_k.py", "route", experts=experts, k=k), scores, chosen, weights)
    assert_array_equal(chosen, np.argsort(-scores, kind="stable")[:, :k])
    assert_allclose(weights, softmax(np.take_along_axis(scores, chosen, 1)), rtol=1e-5)


@pytest.mark.parametrize("width", [1, 777, 4096])
def test_scan(device, width):
    x = np.random.default_rng(0).integers(-9, 10, (2, width)).astype("float32")
    y = np.full_like(x, np.nan)
    exe = device.run(kernel_of("scan.py", "scan", width=width), x, y)
    assert_array_equal(y, x.cumsum(1))
    assert exe.resources.stack_bytes == 0


def body_lines(path, name):
    function = next(x for x in ast.parse(path.read_text()).body if getattr(x, "name", "") == name)
    return function.end_lineno - function.body[0].lineno + 1


@pytest.mark.parametrize("file", ["cross_entropy", "top_k", "scan", "dropout", "rope"])
def test_an_example_is_nearly_as_short_as_its_twin_in_triton(file):
    name = "route" if file == "top_k" else file
    ours = body_lines(EXAMPLES / f"{file}.py", name)
    twin = body_lines(EXAMPLES.parent / "benchmarks" / "triton_twins.py", name)
    print(f"{file}: {ours} lines, and {twin} in Triton")
    assert ours <= 1.3 * twin
