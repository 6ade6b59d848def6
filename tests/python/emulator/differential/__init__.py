"""The same PTX on a Hopper GPU and in the emulator."""

from . import matrix, movement, scalar

PROBES = [*scalar.probes(), *matrix.probes(), *movement.probes()]
