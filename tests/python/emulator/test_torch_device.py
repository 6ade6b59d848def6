"""Torch tensors as the memory of `ws.emulator.Device`."""

import pytest

import warpsmith as ws

from .test_device_memory import Job, fault, run

torch = pytest.importorskip("torch")


def test_views_share_their_storage_s_addresses():
    gpu, whole = ws.emulator.Device("sm_90a"), torch.arange(8, dtype=torch.int32)
    run(
        gpu, "copy", Job(gpu.address_of(whole[5:]), gpu.address_of(whole.numpy()[:3]), 3), threads=3
    )
    assert whole.tolist() == [5, 6, 7, 3, 4, 5, 6, 7]
    assert gpu.address_of(whole[5:]) - gpu.address_of(whole) == 20


def test_a_storage_that_has_moved_counts_as_freed():
    gpu, source, out = ws.emulator.Device("sm_90a"), torch.ones(4), torch.zeros(4)
    job = Job(gpu.address_of(source, "source"), gpu.address_of(out), 4)
    source.resize_(1 << 16)
    assert fault(gpu, "copy", job).buffer == "source (freed)"


def test_a_tensor_whose_storage_is_gone_is_refused():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(ws.ArgumentError, match="past the end of its storage"):
        ws.emulator.Device("sm_90a").address_of(tensor)
