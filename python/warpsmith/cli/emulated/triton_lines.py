"""Points each instruction of Triton's PTX at the innermost line that the user wrote."""

from __future__ import annotations

import re
from pathlib import PurePath

_FILE = re.compile(r'\.file\s+(\d+)\s+"(.*)"')
_LOCATION = re.compile(r"\.loc\s+(\d+) (\d+) (\d+)(.*)")
_LIBRARY = re.compile(r"/triton/(language|experimental|tools)/")
# Triton 3.6 gives the callers only in a comment, as `@[ file:line:column @[ ... ] ]`.
_CALLER = re.compile(r"@\[ (.+?):(\d+):(\d+)")
_INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)


def with_users_lines(ptx: str, kernel_file: str) -> str:
    """The user's helpers keep their own lines, and Triton's, such as `tl.sum`, get the caller's."""
    users = {number: path for number, path in _FILE.findall(ptx) if not _LIBRARY.search(path)}
    numbers = {PurePath(path).name: number for number, path in users.items()}

    def location(match: re.Match[str]) -> str:
        *innermost, rest = match.groups()
        callers = [(numbers.get(name), *place) for name, *place in _CALLER.findall(rest)]
        for file, line, column in [tuple(innermost), *callers]:
            if file in users:
                return f".loc {file} {line} {column}"
        return match[0]

    # Triton 3.9 counts the lines of one operation's assembly as if they were lines of the source.
    ptx = _INLINE_ASM.sub(lambda block: _LOCATION.sub("", block[0]), ptx)
    # Triton's cache may give the code of an equal kernel that is in another file.
    first = _LOCATION.search(ptx, ptx.find(".entry"))
    own = first[1] if first and kernel_file else None
    ptx = _FILE.sub(lambda m: f'.file {own} "{kernel_file}"' if m[1] == own else m[0], ptx)
    return _LOCATION.sub(location, ptx)
