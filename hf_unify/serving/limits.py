"""How much the server takes on."""

from dataclasses import dataclass

# The sequences that one input may become, and the seconds that a body may take to arrive.
MAX_SEQUENCES, BODY_SECONDS = 4096, 30


@dataclass(frozen=True)
class Limits:
    # Of one request.
    max_bytes: int = 1 << 20
    max_inputs: int = 1024
    # Requests in hand.
    max_queue: int = 256
