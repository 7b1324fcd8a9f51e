import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest
from transformers.utils.import_utils import is_serve_available

from hf_unify import Predictor
from tests.hub.answers import close_to

QUESTIONS = {
    "topic": {"type": "choice", "criteria": {"food": None, "sport": None, "travel": None}},
    "liked": {"type": "noul", "instructions": "Is it good?"},
    "level": {"type": "score", "instructions": "Is it very good?", "criteria": ["bad", "good", "very good"]},
    "many": {"type": "choice", "criteria": dict.fromkeys(f"label {number}" for number in range(30))},
}


def post(port, request):
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", "/v1/systemone", json.dumps(request), {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, json.load(response)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(folder, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--trust-remote-code"]
    command += ["--decision-config", folder / "decision.json", "--host", "127.0.0.1", "--port", str(port)]
    with open(log, "w") as output:
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
        server = subprocess.Popen(command, stdout=output, stderr=output, env=environment, start_new_session=True)
    try:
        deadline = time.monotonic() + 600
        while not is_listening(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.2)
        yield port
    finally:
        if server.poll() is None:
            # The model has a process of its own.
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.skipif(not is_serve_available(), reason="needs the serve extra")
def test_transformers_serve_answers_from_the_export(cli, trained, predictor, tmp_path):
    out, request = tmp_path / "served", {"state": "the soup was good", "questions": QUESTIONS}
    assert cli("export", trained("shared"), out, "--serve").status == 0

    with serving(out, tmp_path / "log") as port:
        status, reply = post(port, request)
        assert status == 200, reply
        assert reply["answers"] == close_to(predictor("shared").model.as_pipeline("decision")(request))
        assert reply["usage"]["input_tokens"] > 4

        status, reply = post(port, {"state": "soup", "questions": {"q": {"type": "score", "criteria": ["a", "a"]}}})
        assert status == 400 and "more than once" in str(reply)
        assert post(port, request)[0] == 200


def test_the_export_is_still_a_checkpoint(cli, trained, predictor, tmp_path):
    (tmp_path / "empty").mkdir()
    assert cli("export", trained("separate"), tmp_path / "empty", "--serve").status == 0

    expected = predictor("separate").predict("topic", ["soup"])
    assert Predictor.from_pretrained(tmp_path / "empty", "cpu").predict("topic", ["soup"]) == close_to(expected)


def test_a_refused_export_changes_nothing(cli, trained, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")

    for arguments, message in (
        ((trained("shared"), tmp_path, "--serve"), "nothing is overwritten"),
        ((trained("shared"), tmp_path / "notes.txt", "--serve"), "nothing is overwritten"),
        ((trained("multi_head"), tmp_path / "new" / "out", "--serve"), "architecture: qa_head"),
        ((trained("shared"), tmp_path / "new", "--serve", "--task", "topic"), "--task goes with --stock"),
    ):
        status, _, error = cli("export", *arguments)
        assert status == 2 and message in error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
