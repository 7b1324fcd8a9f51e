import functools
import threading

import pytest
from huggingface_hub import constants

from hf_unify import Predictor
from tests.hub.stand_in import TOKEN, StandInHub


@pytest.fixture(scope="session")
def stand_in():
    with StandInHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def hub(stand_in, monkeypatch, tmp_path):
    """An empty stand-in Hub. It is the only one that these tests and their subprocesses can reach or log in to."""
    home = tmp_path / "hf_home"
    for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_MODULES_CACHE", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HF_ENDPOINT": stand_in.url, "HF_TOKEN": TOKEN, "HF_HOME": str(home)}.items():
        monkeypatch.setenv(name, value)
    # This process read its environment when it imported the client.
    monkeypatch.setattr(constants, "ENDPOINT", stand_in.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", stand_in.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    stand_in.repos.clear()
    return stand_in


@pytest.fixture(scope="session")
def predictor(trained):
    """Gives the Predictor of a `trained` variant."""
    return functools.cache(lambda variant: Predictor.from_pretrained(trained(variant), "cpu"))
