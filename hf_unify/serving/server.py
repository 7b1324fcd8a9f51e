"""The server's life, from loading the model to the last answer."""

import gc
import logging
import signal
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from transformers import PreTrainedModel

from ..inference.asking import NLI_CHECKPOINT, SENTENCE_ENCODER
from ..inference.predictor import Predictor
from ..modeling.answering import Answerer
from ..modeling.encoder.encoding import encode
from ..modeling.encoder.packing import FEW_TOKENS, SIZE_STEP
from ..modeling.errors import UsageError
from ..modeling.kinds.table import kind_of
from .address import url_of
from .app import build_app
from .limits import Limits

logger = logging.getLogger(__name__)


def _meet_short_passes(answerer: Answerer) -> None:
    """oneDNN compiles and keeps a kernel for each size of pass, which no request should wait for."""
    model = answerer.model
    with answerer.running():
        for count in range(1, FEW_TOKENS // SIZE_STEP + 1) if isinstance(model.encoder, PreTrainedModel) else ():
            encode(model.encoder, model.featurizer.pad([([0] * SIZE_STEP, SIZE_STEP)] * count), "tokens")


def warmed_up(predictor: Predictor) -> Predictor:
    """A first answer compiles an export's graph and encodes the questions, and shows a model that cannot answer."""
    tasks = predictor.model.trained_tasks.values()
    if not tasks and not predictor.asker.can_ask:
        raise UsageError(
            "The model has no trained task and takes no questions, so it has nothing to serve. Train it first, or "
            f"serve {SENTENCE_ENCODER}, or {NLI_CHECKPOINT}."
        )
    _meet_short_passes(predictor.answerer)
    if not tasks:
        predictor.ask("{label}", ["a"], ["a", "b"])
    for task in tasks:
        kind = kind_of(task)
        # A list passes for a text's words, and for its candidates.
        predictor.answerer.records([task], *kind.texts_and_pairs([["a"], [["a"]]] if kind.takes_pairs else [["a"]]))
    return predictor


def serve(load: Callable[[], Predictor], listener: socket.socket, limits: Limits, api_key: str | None) -> None:
    """Runs until SIGTERM or Ctrl-C, and then finishes the requests in hand."""
    # The model is loaded on its own thread too. Each thread that runs torch gets a team of others, and a second team
    # makes OpenMP put both to sleep between operations.
    with ThreadPoolExecutor(1, "model") as model_thread:
        predictor = model_thread.submit(lambda: warmed_up(load())).result()
        app = build_app(predictor, model_thread, limits, api_key)
        # An access log would hold whatever a client puts into a URL.
        server = uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", ws="none"))
        # uvicorn raises the signal again when it is done, which would make a clean stop look like a kill.
        signal.signal(signal.SIGTERM, server.handle_exit)
        # The other commands put full collections off. With the imports' objects frozen they are quick, and a server
        # that runs for months needs them.
        gc.freeze()
        gc.set_threshold(*gc.get_threshold()[:2], 10)
        listener.listen()
        served = [*predictor.model.trained_tasks, *["new questions"] * predictor.asker.can_ask]
        logger.info("Serving %s at %s. Its API is described at /docs.", ", ".join(served), url_of(listener))
        server.run([listener])
