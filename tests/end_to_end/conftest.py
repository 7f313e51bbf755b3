import sys
from pathlib import Path

import pytest


@pytest.fixture
def trainer():
    return lambda steps: [sys.executable, str(Path(__file__).with_name("trainer.py")), str(steps)]
