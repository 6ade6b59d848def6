"""The commands of the command line.

Each is a module named for its command, whose docstring is its help. `configure(parser)` adds its
options, and `run(options)` gives its exit status.
"""

from warpsmith.cli import certify, demo, doctor, ptx, show

COMMANDS = [demo, show, doctor, ptx, certify]
