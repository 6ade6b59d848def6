"""The package loads its parts on first use, so any of them may be the first."""

import subprocess
import sys

import pytest

import warpsmith as ws


def fresh(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()


@pytest.mark.parametrize(
    "name", ["T", "Tx", "Builder", "compile", "from_source", "lang", "kernels"]
)
def test_any_part_can_load_first(name):
    assert (
        fresh(f"from warpsmith import {name}; from warpsmith import *; print(T.int32)") == "T.int32"
    )


def test_importing_the_package_loads_neither_the_language_nor_ml_dtypes():
    loaded = fresh("import sys, warpsmith; print(*sys.modules)").split()
    assert not {"warpsmith.script", "ml_dtypes", "platformdirs"} & set(loaded)


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(ws, "compiel")
    assert "compile" in dir(ws)
