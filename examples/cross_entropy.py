"""Cross-entropy of each row of logits against its label, fused with the gradient.

A CTA holds its row as bfloat16, and reads it again from the cache for the gradient. Keeping the
float32 exponentials would take twice the registers, and leave an SM no second CTA to overlap with.
"""

import math

from warpsmith import T, Tx

LOG2_E = 1 / math.log(2)


@T.jit
def cross_entropy(
    logits: T.Buffer(("rows", "classes"), "bfloat16"),
    labels: T.Buffer(("rows",), "int32"),
    loss: T.Buffer(("rows",), "float32"),
    grad: T.Buffer(("rows", "classes"), "bfloat16"),
    *,
    classes: T.constexpr,
    warps: T.constexpr = 8,
):
    row = T.device_entry(grid=rows, threads=32 * warps)
    label = labels[row]
    x = Tx.cta.load(logits[row, :])
    largest = T.float32(x.max())
    log_total = T.log(T.exp2((x - largest) * LOG2_E).sum())
    if T.thread_id() == 0:
        loss[row] = log_total + (largest - logits[row, label])
    p = T.exp2((Tx.cta.load(logits[row, :]) - (largest + log_total)) * LOG2_E)
    grad[row, :] = p - T.float32(p.index() == label)
