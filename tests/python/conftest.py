import pytest

import warpsmith as ws
from warpsmith.testing import *  # noqa: F403


@pytest.fixture
def needs_hopper(request):
    """Skips a test that is marked `gpu` unless the GPU is a Hopper."""
    if request.node.get_closest_marker("gpu") and ws.gpu.current().arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")
