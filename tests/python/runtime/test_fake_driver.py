import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent / "fake_driver"


def test_launches_reach_the_driver_as_they_should(tmp_path):
    # A process opens the driver once, so the cases get one of their own.
    library = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, FOLDER / "libcuda.c"], check=True)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", FOLDER / "cases.py"]
    search = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
    ran = subprocess.run(
        command, env={**os.environ, "LD_LIBRARY_PATH": search}, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
