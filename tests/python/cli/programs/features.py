"""What programs for a GPU do with torch, Triton and Warpsmith. All of it is right."""

import copy
import io
import threading

import pytest
import torch
import triton
import triton.language as tl
from torch.utils.checkpoint import checkpoint
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia import hopper
from triton.tools.tensor_descriptor import TensorDescriptor

import warpsmith as ws


@triton.jit
def scale(x, out, factor, n, BLOCK: tl.constexpr = 128):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * factor, i < n)


def doubled(x):
    assert x.is_cuda and x.device == torch.device("cuda", 0)
    out = torch.empty(x.shape, device="cuda")
    scale[(1,)](x.contiguous(), out, 2.0, x.numel())
    return out


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return doubled(x)

    @staticmethod
    def backward(ctx, grad):
        return doubled(grad)


def test_a_move_is_a_copy():
    host = torch.ones(5)
    x = host.cuda()
    before = x.cpu()
    assert x.to("cuda") is x and x.cuda() is x and host.cpu() is host
    assert not host.is_cuda and before.device.type == "cpu" and (x + 1)[1:].is_cuda
    scale[(1,)](x, x, 3.0, 5)
    assert (host.tolist(), before.tolist(), x.tolist()) == ([1] * 5, [1] * 5, [3] * 5)


def test_ways_to_name_the_gpu():
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    host, generator = torch.ones(2), torch.Generator(device="cuda").manual_seed(1)
    made = [host.to(0), host.to("cuda:0", torch.half), torch.as_tensor(host.numpy(), device="cuda")]
    made += [host.type_as(made[0]), torch.rand(2, device="cuda", generator=generator)]
    made += [host.pin_memory().cuda(non_blocking=True), copy.deepcopy(made[0])]
    torch.save(host, file := io.BytesIO())
    made += [torch.load(io.BytesIO(file.getvalue()), map_location="cuda")]
    with torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        made += [torch.ones(2), torch.nn.Linear(2, 2).weight]
    assert all(x.is_cuda for x in made) and not torch.ones(2).is_cuda
    with torch.autocast("cuda", torch.bfloat16):
        assert (made[-1] @ made[-1]).dtype == torch.bfloat16


def test_mixed_precision():
    layer, scaler = torch.nn.Linear(1, 1).cuda(), torch.amp.GradScaler(init_scale=4.0)
    before, optimizer = layer.bias.item(), torch.optim.SGD(layer.parameters(), lr=1)
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled()
        loss = layer(torch.ones(1, device="cuda")).float()
    scaler.scale(loss).backward()
    assert layer.bias.grad.item() == 4
    scaler.step(optimizer)
    scaler.update()
    assert layer.bias.item() == pytest.approx(before - 1)


def test_there_is_one_gpu():
    x = torch.ones(1, device="cuda")
    x.record_stream(torch.cuda.Stream())
    assert torch.Generator("cuda").device == x.device
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] == 0
    with pytest.raises(RuntimeError, match="one GPU"):
        torch.cuda.set_device(1)
    with pytest.raises(AssertionError, match="cuda:0 != cpu"):
        torch.testing.assert_close(x, x.cpu())


def test_products_with_a_wider_result():
    x = torch.full((1, 1), 255, device="cuda", dtype=torch.bfloat16)
    y = torch.mm(x, x, out_dtype=torch.float32)
    assert y.is_cuda and torch.addmm(y, x, x, torch.float32, out=y).item() == 2 * 255 * 255


def test_training():
    layer = torch.nn.Linear(3, 1, bias=False).to("cuda")
    before, optimizer = layer.weight.tolist()[0], torch.optim.SGD(layer.parameters(), lr=1)
    x = torch.ones(1, 3, device="cuda")
    checkpoint(lambda x: Double.apply(layer(x)), x, use_reentrant=False).sum().backward()
    optimizer.step()
    assert layer.weight.grad.is_cuda
    assert layer.weight.tolist()[0] == pytest.approx([w - 2 for w in before])


def test_threads_custom_operators_and_compile():
    operator = torch.library.custom_op(
        "features::doubled",
        doubled,
        mutates_args=(),
        device_types="cuda",
        schema="(Tensor x) -> Tensor",
    )
    results = []
    thread = threading.Thread(
        target=lambda: results.append(torch.compile(operator)(torch.ones(2, device="cuda")))
    )
    thread.start()
    thread.join()
    assert results[0].tolist() == [2, 2]


@triton.jit
def product(a, b, c, K: tl.constexpr):
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 32):
        total = tl.dot(a.load([0, k]), b.load([0, k]).T, total)
    c.store([0, 0], total)


def test_host_descriptors():
    a, b = torch.randn(2, 60, 96, device="cuda", dtype=torch.bfloat16)
    c = torch.empty(60, 60, device="cuda")
    maps = [TensorDescriptor.from_tensor(x, [64, 32]) for x in (a, b)]
    product[(1,)](*maps, TensorDescriptor.from_tensor(c, [64, 64]), 96)
    torch.testing.assert_close(c, a.float() @ b.float().T, rtol=1e-4, atol=1e-4)


@triton.jit
def gather_tiles(table, pair):
    out, factor = pair
    x = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tile = tl.make_tensor_descriptor(x, [8, 32], [32, 1], [8, 32]).load([0, 0])
    i = tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + tl.program_id(0) * 256 + i, tile * factor)


def test_pointer_arrays_scratch_memory_and_tuples():
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    parts = [torch.randn(8, 32, device="cuda") for _ in range(3)]
    out = torch.empty(3, 8, 32, device="cuda")
    gather_tiles[(3,)](torch.tensor([x.data_ptr() for x in parts], device="cuda"), (out, -3))
    assert torch.equal(out, torch.stack(parts) * -3)


@triton.jit
def dots(x, y, out):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + i) * tl.load(y + i)))


def test_lanes_that_round_a_sum_differently_do_not_race():
    torch.manual_seed(0)
    x, y = torch.randn(2, 2000, 128, device="cuda", dtype=torch.bfloat16)
    out = torch.empty(2000, device="cuda")
    dots[(2000,)](x, y, out)
    torch.testing.assert_close(out, (x.float() * y.float()).sum(1), rtol=0, atol=0.5)


@gluon.jit
def count(out):
    i = gl.arange(0, 128, layout=gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(out + i, i)


def test_gluon():
    out = torch.empty(128, dtype=torch.int32, device="cuda")
    count[(1,)](out)
    assert out.tolist() == list(range(128))


@gluon.jit
def copy_pixels(images, out):
    tile = gl.allocate_shared_memory(images.dtype, images.block_shape, images.layout)
    landed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(landed, count=1)
    mbarrier.expect(landed, images.block_type.nbytes)
    tma.async_load_im2col(images, [0, -1, 0, 0], [0, 0], landed, tile)
    mbarrier.wait(landed, 0)
    tma.async_store(out, [0, 0], tile)
    tma.store_wait(0)


@pytest.mark.skipif(not hasattr(hopper, "TensorDescriptorIm2Col"), reason="not in this Triton")
def test_gluon_im2col_descriptors():
    x, out = torch.randn(1, 4, 4, 32, device="cuda"), torch.empty(16, 32, device="cuda")
    layout = gl.NVMMASharedLayout(128, 32, rank=2)
    corners = {"pixel_box_lower_corner": [-1, 0], "pixel_box_upper_corner": [-1, 0]}
    images = hopper.TensorDescriptorIm2Col.from_tensor(
        x, [16, 32], layout, element_strides=[1] * 4, **corners
    )
    copy_pixels[(1,)](images, hopper.TensorDescriptor.from_tensor(out, [16, 32], layout))
    assert not out[:4].any() and torch.equal(out[4:], x.view(16, 32)[:12])


def test_autotuning_applies_the_kernel_once():
    tuned = triton.autotune(
        [triton.Config({"BLOCK": n}) for n in (128, 32)], key=["n"], restore_value=["out"]
    )(scale)
    x = torch.ones(100, device="cuda")
    tuned[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x, x, 2.0, 100)
    assert x.tolist() == [2] * 100


@triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 128)], key=[])
@triton.jit
def total(x, out, BLOCK: tl.constexpr):
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, 512, BLOCK):
        sums += tl.load(x + start + tl.arange(0, BLOCK))
    tl.store(out, tl.sum(sums))


def test_configurations_may_round_a_sum_near_zero_differently():
    torch.manual_seed(0)
    x, out = torch.randn(512, device="cuda"), torch.ones(1, device="cuda")
    total[(1,)](x - x.mean(), out)
    assert abs(out) < 1e-4


def test_warpsmith():
    x = torch.randn(2, 64, device="cuda")
    y = ws.kernels.softmax(x)
    assert y.is_cuda
    torch.testing.assert_close(y, x.softmax(-1))
