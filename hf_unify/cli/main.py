"""`hf-unify`, and what all commands share: results on standard output, the rest on standard error."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from ..modeling.errors import UsageError

# Each is a module here, with `main(argv)`.
COMMANDS = {
    "train": "train, evaluate and predict, from a config or flags",
    "sweep": "train a grid or list of settings over seeds, and compare them",
    "check": "read a config's data and report on it; train nothing",
    "audit": "list the training rows that are most likely mislabelled",
    "evaluate": "print a model's metrics on a labelled file",
    "predict": "write a model's answers for a file",
    "serve": "answer requests over HTTP, from a checkpoint or an export",
    "compress": "distil a model into a smaller, faster encoder",
    "export": "write a model for fast CPU inference, for `transformers serve`, or as a stock checkpoint",
    "score": "score SQuAD predictions as the official script does",
}


def _skip_last_collection() -> None:
    gc.freeze()
    # torch imports Triton, whose bindings would list each uncollected object as a leak. They have no switch for that.
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def guarded(command: Callable[[], None]) -> int:
    """The exit status of a command. A user's mistake is one message and status 2."""
    logger = logging.getLogger("hf_unify")
    handler = logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    # A bar for each file that is read or written says nothing in a log.
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Results hold users' text, which a pipe's default encoding may not.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # The imports leave a million objects that live to the end. Looking through them for garbage took a second.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_last_collection)
    try:
        command()
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python would complain once more when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    finally:
        logger.removeHandler(handler)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="hf-unify",
        description="Fine-tune one encoder for many text tasks.",
        epilog="commands:\n" + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = parser.parse_args(arguments[:1]).command
    return guarded(lambda: import_module(f".{command}", __package__).main(arguments[1:]))
