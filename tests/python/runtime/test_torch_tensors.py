"""What torch's tensors mean beyond DLPack. Those on the CPU share the GPU's reader."""

import pytest

import warpsmith as ws
from warpsmith import T

torch = pytest.importorskip("torch")


@T.prim_func
def double(X: T.Buffer(("n",), "float32", strides=("s",)), Y: T.Buffer(("n",), "float32")):
    T.device_entry()
    i = T.thread_id([4])
    Y[i] = 2 * X[i]


@pytest.fixture
def place(device):
    return "cpu" if device.emulated else "cuda:0"


@pytest.fixture
def launch(device):
    return ws.compile(double, "sm_80").emulate if device.emulated else double


@pytest.fixture
def emulate(device):
    return "sm_80" if device.emulated else None


@pytest.mark.parametrize("offset", [0, 1 << 20])
def test_a_view_of_freed_storage_is_refused(launch, place, offset):
    x = torch.ones(offset + 4, device=place)[offset:]
    x.untyped_storage().resize_(0)
    with pytest.raises(ws.ArgumentError, match="'X' has no memory"):
        launch(x, torch.empty(4, device=place))


@pytest.mark.parametrize("offset", [0, 64])
def test_a_wrapper_subclass_is_refused(launch, place, offset):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *args, **options):
            pytest.fail("a launch must run no operator on its arguments")

    y = torch.Tensor._make_wrapper_subclass(Wrapper, (4,), (1,), offset, device=place)
    with pytest.raises(ws.ArgumentError, match=r"'Y' has no memory.*to_local"):
        launch(torch.ones(4, device=place), y)


def test_the_negative_bit_is_refused(launch, place):
    x, y = torch.full((4,), 3j, device=place).conj().imag, torch.empty(4, device=place)
    with pytest.raises(ws.ArgumentError, match=r"'X' has torch's negative bit.*resolve_neg"):
        launch(x, y)
    launch(x.resolve_neg(), y)
    assert y.tolist() == [-6] * 4


def test_a_remembered_library_call_still_checks_what_a_tensor_holds(place, emulate):
    x = torch.ones(2, 8, dtype=torch.complex64, device=place)
    ws.kernels.softmax(x.imag, emulate=emulate)
    with pytest.raises(ws.ArgumentError, match=r"'x' .*has torch's negative bit"):
        ws.kernels.softmax(x.conj().imag, emulate=emulate)


def test_backward_notices_a_write_and_not_a_read(launch, place):
    w = torch.ones(4, device=place, requires_grad=True)
    x, y = torch.ones(4, device=place), torch.ones(8, device=place)
    read, written = (w * x).sum(), (w * y[:4]).sum()
    launch(x, y[:4])
    read.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        written.backward()


def test_inference_tensors_can_be_written(launch, place):
    with torch.inference_mode():
        x = torch.ones(4, device=place)
        launch(x, x)
    assert x.tolist() == [2] * 4


def test_a_tensor_that_autograd_tracks_is_not_written(launch, place):
    w, y = torch.ones(4, device=place, requires_grad=True), torch.empty(4, device=place)
    launch(w, y)
    with pytest.raises(ws.ArgumentError, match=r"'Y' requires grad.*no_grad"):
        launch(y, w * 1)
    with torch.no_grad():
        launch(y, w)
    assert w.tolist() == [4] * 4


def test_the_library_refuses_to_drop_a_gradient(place, emulate):
    x, w = torch.ones(2, 8, device=place), torch.ones(8, device=place, requires_grad=True)
    run = ws.ops.Runner(ws.kernels.RmsNorm())
    with torch.no_grad():
        torch.testing.assert_close(run(x, w, 0.0, emulate=emulate), x)
    with pytest.raises(ws.ArgumentError, match="'weight' requires grad"):
        run(x, w, 0.0, emulate=emulate)
    with pytest.raises(ws.ArgumentError, match="'weight' requires grad"):
        ws.kernels.rms_norm_backward(x, x, w, emulate=emulate)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, x)
        with pytest.raises(ws.ArgumentError, match="'x' requires grad"):
            ws.kernels.softmax(dual, emulate=emulate)


def test_the_library_runs_inside_an_autograd_function(place, emulate):
    class Transpose(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: ws.kernels.transpose(x, emulate=emulate))

    x = torch.ones(2, 3, device=place, requires_grad=True)
    weights = torch.arange(6.0, device=place).reshape(3, 2)
    (Transpose.apply(x) * weights).sum().backward()
    torch.testing.assert_close(x.grad, weights.T)


@pytest.mark.parametrize("k", [32, 40])  # bytes; the second has to be repacked
def test_block_scaled_matmul_takes_packed_float4(k):
    a = torch.full((128, k), 0x42, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)  # 1 and 2
    scales = torch.ones(128, k // 8).to(torch.float8_e4m3fn)
    c = ws.kernels.block_scaled_matmul(a, a.T, scales, scales.T, emulate="sm_100a")
    assert (c == 5 * k).all()


def test_an_operator_refuses_to_drop_a_gradient():
    from warpsmith.torch import custom_op

    for _ in range(2):  # as when a notebook's cell is run again
        operator = custom_op(double, "warpsmith_tests::double")
    with torch._subclasses.FakeTensorMode():
        x, y = torch.empty(4, device="cuda", requires_grad=True), torch.empty(4, device="cuda")
        with pytest.raises(ws.ArgumentError, match="'X' requires grad"):
            operator(x, y)
        with torch.no_grad():
            operator(x, y)
    assert y._version == 1


def test_an_operator_refuses_writes_that_torch_cannot_be_told_of():
    from warpsmith.torch import custom_op

    @T.prim_func
    def scatter(Table: T.Buffer((1,), "uint64"), Done: T.Buffer((1,), "int32")):
        T.device_entry()
        T.thread_id([1])
        T.ptx.st.global_.u32(Table[0], 1)
        Done[0] = 1

    with pytest.raises(ws.ArgumentError, match="an address that is no argument"):
        custom_op(scatter)
