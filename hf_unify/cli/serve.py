"""`hf-unify serve`."""

import logging
import os
from collections.abc import Sequence
from importlib.util import find_spec

from ..modeling.errors import UsageError
from ..serving.address import bound_socket, is_loopback
from ..serving.limits import Limits
from .model_options import positive, predictor_of, predictor_parser

logger = logging.getLogger(__name__)

# Not a flag, which every user of the machine could read.
KEY_VARIABLE = "HF_UNIFY_API_KEY"
_LIMITS = {
    "max_bytes": "of a request's body, with 413 past it",
    "max_inputs": "in a request, with 413 past it",
    "max_queue": "requests in hand, with 429 past it",
}


def main(argv: Sequence[str]) -> None:
    parser = predictor_parser(
        "serve", f"Answers POST /predict and /ask. If {KEY_VARIABLE} is set, clients must send that key."
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s, which only this machine can reach")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s; 0 takes any free one")
    parser.add_argument("--no_api_key", action="store_true", help=f"listen beyond loopback without {KEY_VARIABLE}")
    for name, meaning in _LIMITS.items():
        parser.add_argument(
            f"--{name}", type=positive, default=getattr(Limits, name), help=f"{meaning}; default: %(default)s"
        )
    options = parser.parse_args(argv)
    api_key = _api_key(options.host, options.no_api_key)
    if not all(map(find_spec, ("fastapi", "prometheus_client", "uvicorn"))):
        raise UsageError("The server needs FastAPI, uvicorn and prometheus-client: pip install 'hf_unify[serve]'")
    with bound_socket(options.host, options.port) as listener:
        from ..serving.server import serve

        limits = Limits(**{name: getattr(options, name) for name in _LIMITS})
        serve(lambda: predictor_of(options), listener, limits, api_key)


def _api_key(host: str, goes_without: bool) -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{KEY_VARIABLE} holds characters that a header cannot. Use letters, digits and punctuation.")
    if key and goes_without:
        raise UsageError(f"{KEY_VARIABLE} is set, and --no_api_key says to go without. Remove one of them.")
    if not key and not is_loopback(host):
        if not goes_without:
            raise UsageError(
                f"With --host {host!r}, other machines could use the model. Set {KEY_VARIABLE} to a secret that "
                "clients must send, or pass --no_api_key if something else guards the port."
            )
        logger.warning("There is no API key, so whoever can reach the port can use the model.")
    return key or None
