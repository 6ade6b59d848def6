"""The C++ core: one submodule for each of its folders."""

__version__: str
