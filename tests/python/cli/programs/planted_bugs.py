"""Triton kernels with a bug each. Its line says what must be reported, and of which argument.

Every error is swallowed, so only the summary and the exit status can tell of them.
"""

import contextlib
import multiprocessing

import torch
import triton
import triton.language as tl


@triton.jit
def unmasked_load(x, out, n):
    i = tl.arange(0, 128)
    value = tl.load(x + i)  # out_of_bounds `x`
    tl.store(out + i, value, i < n)


@triton.jit
def unmasked_store(x, out, n):
    i = tl.arange(0, 128)
    value = tl.load(x + i, i < n)
    tl.store(out + i, value)  # out_of_bounds `out`


@triton.jit
def mask_off_by_one(x, out, n):
    i = tl.arange(0, 128)
    tl.store(out + i, 1.0, i <= n)  # out_of_bounds `out`


@triton.jit
def before_the_start(x, out, n):
    i = tl.arange(0, 128)
    left = tl.load(x + i - 1, i < n)  # out_of_bounds `x`
    tl.store(out + i, left, i < n)


@triton.jit
def load_tile(matrix, rows, columns, stride):
    return tl.load(matrix + rows * stride + columns)  # out_of_bounds `x`


@triton.jit
def wrong_stride(x, out, n):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 16)[None, :]
    tl.store(out + rows * 16 + columns, load_tile(x, rows, columns, n))


@triton.jit
def offset_overflows(x, out, n):
    offset = (n * 2**24 + n * 2**24).to(tl.int64) - n.to(tl.int64) * 2**25
    tl.store(out + offset, 1.0)  # out_of_bounds


@triton.jit
def programs_share_a_result(x, out, n):
    total = tl.sum(tl.load(x + tl.program_id(0) * 32 + tl.arange(0, 32)))
    tl.store(out, total)  # race `out`


@triton.jit
def sum_without_atomic(x, out, n):
    tl.store(out, tl.load(out) + tl.load(x + tl.program_id(0)))  # race `out`


@triton.jit
def shift_in_place(x, out, n):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(x + i, tl.load(x + i + 32))  # race `x`


@triton.jit
def reverse_without_barrier(x, out, n):
    i = tl.arange(0, 128)
    tl.store(x + i, i.to(tl.float32), i < n)
    back = tl.load(x + n - 1 - i, i < n)  # race `x`
    tl.store(out + i, back, i < n)


@triton.jit
def lock_never_released(x, out, n):
    while tl.atomic_cas(out.to(tl.pointer_type(tl.int32)), 0, 1) != 0:  # step_limit
        pass


@triton.jit
def false_alignment(x, out, n):
    i = tl.max_contiguous(tl.multiple_of(n - 99 + tl.arange(0, 64), 16), 64)
    value = tl.load(x + i)  # misaligned `x`
    tl.store(out + tl.arange(0, 64), value)


@triton.jit
def freed_tensor(table, out, n):
    x = tl.load(table).to(tl.pointer_type(tl.float32))
    value = tl.load(x)  # out_of_bounds (freed)
    tl.store(out, value)


@triton.jit
def overruns_a_slice(x, out, n):
    tl.store(x + tl.arange(0, 64), 1.0)  # out_of_bounds `x`


@triton.jit
def in_a_child(x, out, n):
    tl.store(out + n, 1.0)  # out_of_bounds `out`


@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=[])  # mismatch `out`
@triton.jit
def lacks_reset_to_zero(x, out, n):
    tl.atomic_add(out, 1.0)


def launch(kernel, programs=1, x=None, **options):
    x = torch.randn(100, device="cuda") if x is None else x
    with contextlib.suppress(Exception):
        kernel[(programs,)](x, torch.zeros(100, device="cuda"), 100, **options)


for kernel in unmasked_load, unmasked_store, mask_off_by_one, before_the_start, wrong_stride:
    launch(kernel)
for kernel in programs_share_a_result, sum_without_atomic, shift_in_place, lock_never_released:
    launch(kernel, programs=2)
launch(offset_overflows)
launch(lacks_reset_to_zero)
whole = torch.zeros(100, device="cuda")
assert whole.data_ptr() % 16 == 0
overruns_a_slice[(1,)](whole, whole, 100)
launch(overruns_a_slice, x=whole[:50])
child = multiprocessing.get_context("fork").Process(target=launch, args=[in_a_child])
child.start()
child.join()
launch(reverse_without_barrier)
launch(false_alignment, num_warps=1)
launch(freed_tensor, x=torch.tensor([torch.ones(4, device="cuda").data_ptr()], device="cuda"))
