import os
import tempfile
from pathlib import Path

import pytest

# Set before `datasets` is imported, so that no test reads or fills the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="hf_unify_tests_")
os.environ["HF_DATASETS_CACHE"] = _cache.name


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder
