import json
import os
from pathlib import Path

import pytest

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

CORPUS = Path(os.environ.get("TRTSTUDIO_CORPUS", Path(__file__).resolve().parents[2] / "shared" / "corpus"))


@pytest.fixture(scope="session")
def corpus():
    """The folder of published models, which is kept outside the project."""
    if not (CORPUS / "cases.json").exists():
        pytest.skip("no corpus")
    return CORPUS


@pytest.fixture(scope="session")
def cases(corpus):
    return {case["name"]: case for case in json.loads((corpus / "cases.json").read_text())}
