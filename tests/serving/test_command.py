"""`hf-unify serve` as a process, on a loopback port of its own choice."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from hf_unify import Predictor
from hf_unify.cli import serve
from hf_unify.modeling.errors import UsageError
from hf_unify.serving.address import is_loopback


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_sigterm_finishes_the_request_in_hand_and_the_log_holds_no_text(trained):
    command = [sys.executable, "-m", "hf_unify", "serve", str(trained("multi_head")), "--port", "0"]
    environment = os.environ | {serve.KEY_VARIABLE: "sesame"}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        cwd=Path(__file__).parents[2],
    ) as server:
        try:
            port = next(int(found[1]) for line in server.stdout if (found := re.search(r"//127.0.0.1:(\d+)", line)))
            headers, texts = {"Authorization": "Bearer sesame"}, ["secret soup", "the ferry"] * 100
            body = json.dumps({"inputs": texts, "task": "topic"}).encode()
            slow, other = (HTTPConnection("127.0.0.1", port, timeout=120) for _ in range(2))

            def call(*request):
                other.request(*request, headers=headers)
                return other.getresponse().read().decode()

            assert "not JSON" in call("POST", "/predict?text=secret", b"secret soup")
            slow.request("POST", "/predict", body[:10], headers | {"Content-Length": str(len(body))})
            while "hf_unify_requests_in_hand 1.0" not in call("GET", "/metrics"):
                pass
            server.send_signal(signal.SIGTERM)
            # An idle connection is closed once the server has begun to stop.
            assert other.sock.recv(1) == b""
            slow.send(body[10:])
            records = json.load(slow.getresponse())["records"]
            log = server.communicate(timeout=120)[0]
        finally:
            server.kill()
    expected = Predictor.from_pretrained(trained("multi_head")).predict("topic", texts)
    assert [record["prediction"] for record in records] == [record["prediction"] for record in expected]
    assert server.returncode == 0 and "secret" not in log and "sesame" not in log


@pytest.fixture
def binds_nothing(monkeypatch):
    def refuse(host, port):
        raise UsageError(f"would bind {host}, port {port}")

    monkeypatch.setattr(serve, "bound_socket", refuse)
    monkeypatch.delenv(serve.KEY_VARIABLE, raising=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_beyond_loopback_it_needs_a_key_or_a_choice(cli, binds_nothing, monkeypatch, host):
    refused = cli("serve", "model", "--host", host)
    assert refused.status == 2 and "--no_api_key" in refused.err and "would bind" not in refused.err
    chosen = cli("serve", "model", "--host", host, "--no_api_key").err
    assert "There is no API key" in chosen and "would bind" in chosen
    monkeypatch.setenv(serve.KEY_VARIABLE, " ")
    assert "would bind" not in cli("serve", "model", "--host", host).err
    monkeypatch.setenv(serve.KEY_VARIABLE, "sesame")
    assert "would bind" in cli("serve", "model", "--host", host).err
    assert "Remove one" in cli("serve", "model", "--host", host, "--no_api_key").err


def test_the_default_is_loopback(cli, binds_nothing):
    assert "would bind 127.0.0.1, port 8000" in cli("serve", "model").err
    assert all(map(is_loopback, ["localhost", "127.0.0.2", "::1"]))


def test_mistakes_are_one_message(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", tmp_path, "--port", taken.getsockname()[1])
    assert result.status == 2 and "Choose another --host or --port" in result.err
    assert "Cannot listen" in cli("serve", tmp_path, "--port", 70_000).err
    result = cli("serve", tmp_path, "--port", 0)
    assert result.status == 2 and str(tmp_path) in result.err
