"""The commands of the command line.

Each of `COMMANDS` is a module named for its command, whose docstring is its help.
`configure(parser)` adds its options, and `run(options)` gives its exit status.
"""

from warpsmith.cli import certify, demo, doctor, emulate, export, ptx, show

COMMANDS = [demo, show, emulate, export, doctor, ptx, certify]
