import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from hf_unify import Predictor
from hf_unify.serving.app import build_app
from hf_unify.serving.limits import Limits
from hf_unify.serving.server import warmed_up


class Served:
    """The app in this process, with no socket."""

    def __init__(self, stack, folder, api_key=None, **limits):
        self.predictor = warmed_up(Predictor.from_pretrained(folder, precision="fp32"))
        self.model_thread, self.clients = (stack.enter_context(ThreadPoolExecutor(count)) for count in (1, 16))
        app = build_app(self.predictor, self.model_thread, Limits(**limits), api_key)
        self.client = stack.enter_context(TestClient(app))
        self.may_run = threading.Event()
        stack.callback(self.may_run.set)

    def metric(self, name):
        lines = self.client.get("/metrics").text.splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"hf_unify_{name} ")), 0)

    def queue_up(self, requests):
        """Sends each (route, body) in turn while the model is busy, which it is until `may_run` is set."""
        self.model_thread.submit(self.may_run.wait)
        futures = []
        for route, body in requests:
            futures.append(self.clients.submit(self.client.post, route, json=body))
            while self.metric("requests_in_hand") < sum(not future.done() for future in futures):
                pass
        return futures

    def together(self, requests):
        futures = self.queue_up(requests)
        self.may_run.set()
        return [future.result() for future in futures]


@pytest.fixture
def served():
    with ExitStack() as stack:
        yield lambda folder, **options: Served(stack, folder, **options)
