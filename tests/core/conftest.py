import pytest

from tests.core.lab import Lab


@pytest.fixture
def site():
    """One node of 8 GPUs, shared equally by `over`, which has used much, and `under`, which has not."""
    return Lab()
