from warpsmith.testing import *  # noqa: F403
