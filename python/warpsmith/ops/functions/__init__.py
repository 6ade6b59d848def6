"""Users' functions of run-time values, such as `score_mod`, compiled into the library's kernels.

Each call runs the function on stand-ins, which record its arithmetic as a list of steps. The steps
are the key of the kernel, so nothing that the function read can be out of date.
"""
