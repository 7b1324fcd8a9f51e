"""`hf-unify score`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..modeling.errors import UsageError, listing


def _by_id(path: str, ids: list[str], value_type: Any, what: str) -> list[Any]:
    try:
        values = json.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path} as a JSON object of {what} by question id: {error}") from None
    if not isinstance(values, dict) or not all(isinstance(value, value_type) for value in values.values()):
        raise UsageError(f"{path} must be one JSON object of {what} by question id.")
    if missing := [key for key in ids if key not in values]:
        raise UsageError(f"{path} lacks {len(missing):,} of the {len(ids):,} questions: {listing(missing, 3)}.")
    return [values[key] for key in ids]


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="hf-unify score", description="Prints the official SQuAD 2.0 figures as JSON."
    )
    parser.add_argument("gold", metavar="GOLD", help="a SQuAD file, nested or flat")
    parser.add_argument("predictions", metavar="PREDICTIONS", help="a JSON object of answers by question id")
    parser.add_argument("--null_odds", metavar="FILE", help="a JSON object of no-answer odds by question id")
    parser.add_argument("--threshold", type=float, default=1.0, help="odds above this mean no answer (default 1.0)")
    parser.add_argument("--characters", action="store_true", help="score Chinese and Japanese by character")
    options = parser.parse_args(argv)
    from ..metrics.squad import score_answers
    from ..tasks.span.answers import read_golds

    ids, golds = read_golds(options.gold)
    scores = score_answers(
        _by_id(options.predictions, ids, str, "answers"),
        golds,
        options.null_odds and _by_id(options.null_odds, ids, int | float, "numbers"),
        options.threshold,
        options.characters,
    )
    print(json.dumps(scores, indent=2))
