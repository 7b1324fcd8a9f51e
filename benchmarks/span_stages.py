"""What surrounds the encoder in a span task.

python -m benchmarks.span_stages --data_dir DIR
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hf_unify import Predictor
from hf_unify.metrics.squad import ScoredAnswers, span_results
from hf_unify.modeling.kinds.base import by_example
from hf_unify.modeling.kinds.span.decoding import span_answer
from hf_unify.modeling.kinds.table import kind_of
from hf_unify.tasks.prepare import read_examples

SPAN_MODEL = "deepset/roberta-base-squad2"
_WINDOWS_TIMED = 200


def span_stages(data: Path) -> None:
    """On all of SQuAD 2.0 dev. The encoder is timed on a sample of the windows, and decoding on random logits."""
    predictor = Predictor.from_pretrained(SPAN_MODEL)
    task, featurizer = predictor.model.task_named(None), predictor.model.featurizer
    rows = read_examples(task, data / "squad2/dev-v2.0.json")[0].to_dict()
    laps = [time.perf_counter()]
    kind = kind_of(task)
    windows = kind.tokenize(featurizer, rows["text"], rows["text_pair"], rows["target"])
    laps.append(time.perf_counter())
    tables: list[Any] = [None] * len(windows["length"])
    for chosen in predictor.answerer._passes(windows["length"]):
        logits = torch.randn(len(chosen), windows["length"][chosen[0]], 2)
        part = {name: [column[at] for at in chosen] for name, column in windows.items()}
        for at, table in zip(chosen, kind.window_outputs(logits, part, featurizer, 1), strict=True):
            tables[at] = table
    answers = [
        span_answer(*one, 1) for one in zip(by_example(tables, windows["example"]), rows["text_pair"], strict=True)
    ]
    laps.append(time.perf_counter())
    golds = [[gold["text"] for gold in target] for target in rows["target"]]
    texts, odds = [answer.spans[0].text for answer in answers], [answer.null_odds for answer in answers]
    span_results(ScoredAnswers(texts, golds, odds), 0.0, rows["text_pair"])
    laps.append(time.perf_counter())

    sample = {name: column[:: len(column) // _WINDOWS_TIMED] for name, column in windows.items()}
    predictor.answerer.features(task, {name: column[:8] for name, column in sample.items()})
    started = time.perf_counter()
    predictor.answerer.features(task, sample)
    encoder = (time.perf_counter() - started) * sum(windows["length"]) / sum(sample["length"])
    print(f"\n| Span stage, {len(golds):,} questions | Seconds | Of the encoder's {encoder:.0f} |\n|---|---|---|")
    for name, seconds in zip(("Windowing", "Decoding", "Scoring and tuning"), np.diff(laps), strict=True):
        print(f"| {name} | {seconds:.2f} | {seconds / encoder:.2%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, required=True)
    span_stages(parser.parse_args().data_dir)


if __name__ == "__main__":
    main()
