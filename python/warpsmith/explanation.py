"""What `exe.explain()` returns."""

from __future__ import annotations

import dataclasses
import linecache
import os

from warpsmith._core import tile

_NO_CALLS = (
    "The kernel has no tile calls. For the bank conflicts and sectors of each of its lines, print "
    "exe.profile(*args), or run `warpsmith show --profile`."
)


@dataclasses.dataclass(frozen=True)
class Lowered:
    """How one tile call was lowered."""

    file: str
    line: int
    op: str
    scope: str
    variant: str
    instructions: dict[str, int]  # Each opcode, and how often one thread runs it.
    vector_bits: int  # The most that a thread moves at once; 0 if threads move nothing.
    bank_conflicts: int | None  # Extra passes of the worst shared access; None if it has none.
    detail: str
    declined: dict[str, str]  # The reason of each variant that was tried before.

    @staticmethod
    def of(choice: tile.Choice) -> Lowered:
        instructions, vector_bits, passes = choice.measure()
        return Lowered(
            file=choice.span.file,
            line=choice.span.line,
            op=choice.op,
            scope=choice.scope,
            variant=choice.variant,
            instructions=dict(instructions),
            vector_bits=vector_bits,
            bank_conflicts=passes - 1 if passes else None,
            detail=choice.detail,
            declined=dict(choice.declined),
        )

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip() or f"Tx.{self.scope}.{self.op}"
        facts = [f"{self.vector_bits}-bit vectors"] if self.vector_bits else []
        if self.bank_conflicts is not None:
            ways = f"{self.bank_conflicts + 1}-way" if self.bank_conflicts else "no"
            facts.append(f"{ways} bank conflicts")
        facts += [self.detail] if self.detail else []
        return "\n".join(
            [
                f"{os.path.basename(self.file)}:{self.line}: {source}",
                f"  {self.op} by {', '.join([self.variant, *facts])}",
                *(f"  {count:4} x {opcode}" for opcode, count in self.instructions.items()),
                *(f"  not {name}: {reason}" for name, reason in self.declined.items()),
            ]
        )


class Explanation(str):
    """A report on every tile call of a kernel. `.calls` has the same facts as records."""

    calls: list[Lowered]

    @staticmethod
    def of(choices: list[tile.Choice]) -> Explanation:
        calls = [Lowered.of(choice) for choice in choices]
        report = Explanation("\n".join(map(str, calls)) or _NO_CALLS)
        report.calls = calls
        return report

    def __repr__(self) -> str:
        return str(self)
