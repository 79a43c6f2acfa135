import pytest
from hypothesis import settings

from iron.device.tiles import NPU1, NPU2

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("thorough", deadline=None, database=None, max_examples=2000)
settings.load_profile("quick")


@pytest.fixture(params=[NPU1, NPU2], ids=lambda generation: generation.name)
def generation(request):
    return request.param
