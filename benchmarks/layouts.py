"""The question head's shared layout beside a head for each task, and what `ask` still scores on other tasks afterwards.

python -m benchmarks.layouts --data_dir DIR [--only NAME ...] [--seeds N] [--for_tuning] [--key value ...]

Both have MiniLM and default settings. Further flags go to the question head's runs.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from hf_unify import Predictor
from hf_unify.modeling.kinds.table import kind_of

from .compression import CS224N, run
from .labelled_sets import labelled_set
from .unseen_tasks import accuracies, asked, unseen_tasks
from .workloads import MINILM

DEMO = Path(__file__).parents[1] / "configs/demo"
_RUNS = ("cs224n", "mrpc", "banking77", "141_labels", "emotion", "demo")
_CS224N_LABELS = {"sentiment": "sentiment", "paraphrase": "is_duplicate", "similarity": "similarity"}
_QUORA_ROWS, _TUNING_SHARE = 10_000, 0.2
# The tasks of `unseen_tasks` whose labels or texts a run trains on.
_SEEN = {"cs224n": {"sst2"}, "141_labels": {"banking77", "hwu64"}}


class Rows(NamedTuple):
    """Both have a column `label`, after their texts."""

    task: str
    train: pd.DataFrame
    test: pd.DataFrame


def _tasks(data: Path, name: str) -> Iterator[Rows]:
    if name == "cs224n":
        for task, (stem, texts) in CS224N.items():
            files = (pd.read_csv(data / f"cs224n/{stem}-{part}.csv", sep="\t") for part in ("train", "dev"))
            train, dev = (one[texts].assign(label=one[_CS224N_LABELS[task]]).dropna() for one in files)
            yield Rows(task, train[:_QUORA_ROWS], dev)
    elif name == "mrpc":
        options = {"sep": "\t", "quoting": csv.QUOTE_NONE, "header": 0, "names": ["label", "a", "b", "text", "pair"]}
        files = (pd.read_csv(data / f"glue/MRPC/{part}.tsv", **options) for part in ("train", "dev"))
        yield Rows("paraphrase", *(one[["text", "pair", "label"]] for one in files))
    else:
        names = ("banking77", "hwu64") if name == "141_labels" else (name,)
        sets = [labelled_set(data, one, whole_test=True) for one in names]
        train, test = pd.concat(one.train for one in sets), pd.concat(one.test for one in sets)
        yield Rows("topic", train.sample(5000, random_state=0) if len(sets) > 1 else train, test)


def train_and_score(data: Path, name: str, folder: Path, flags: list[object], for_tuning: bool) -> dict[str, float]:
    """Each task's main metric. The model is left in `folder`/model."""
    out, tests = folder / "model", {}
    if name == "demo":
        run("train", DEMO / "config.yaml", "--output_dir", out, *flags)
        tickets = dict.fromkeys(("team", "urgent", "frustration"), DEMO / "tickets_validation.csv")
        tests = tickets | {"duplicate": DEMO / "duplicates_validation.csv"}
    else:
        own: list[object] = ["--num_train_epochs", 2] if name == "cs224n" else []
        for task, train, test in _tasks(data, name):
            if for_tuning:
                shuffled, count = train.sample(frac=1, random_state=0), int(_TUNING_SHARE * len(train))
                train, test = shuffled[count:], shuffled[:count]
            train.to_csv(path := folder / f"{task}.csv", index=False)
            keys = {"train_file": path, "label_column": "label", "text_columns": ",".join(train.columns[:-1])}
            own += [part for key, value in keys.items() for part in (f"--tasks.{task}.{key}", value)]
            tests[task] = test
        run("train", "--model_name_or_path", MINILM, "--output_dir", out, *own, *flags)
    model = Predictor.from_pretrained(out)
    return {task: model.evaluate(task, rows)[kind_of(model.tasks[task]).main_metric] for task, rows in tests.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=_RUNS, default=_RUNS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--unseen_rows", type=int, default=1000, help="the most of each unseen task")
    parser.add_argument("--for_tuning", action="store_true", help="score training rows, and the tasks for tuning")
    options, flags = parser.parse_known_args()
    data, lines = options.data_dir, []
    others = unseen_tasks(data, options.for_tuning, options.unseen_rows)
    untrained = {task.name: score for task, score in zip(others, accuracies(asked(MINILM), others), strict=True)}
    for name in options.only:
        unseen = [task for task in others if task.name not in _SEEN.get(name, {name})]
        found: dict[str, list[dict[str, float]]] = {"multi_head": [], "qa_head": []}
        for architecture, seed in ((one, seed) for one in found for seed in range(options.seeds)):
            with TemporaryDirectory() as folder:
                asks = architecture == "qa_head"
                own = ["--architecture", architecture, "--seed", seed, *(flags if asks else [])]
                scores = train_and_score(data, name, Path(folder), own, options.for_tuning)
                after = fmean(accuracies(asked(Path(folder) / "model"), unseen)) if asks else 0.0
                found[architecture].append(scores | {"": after})
        own, shared = (pd.DataFrame(runs).mean() for runs in found.values())
        lines += [f"| {name}: {task} | {shared[task]:.3f} | {own[task]:.3f} | |" for task in own.index if task]
        before = fmean(untrained[task.name] for task in unseen)
        lines.append(f"| {name}: unseen tasks | {shared['']:.3f} | | {before:.3f} |")
    print("| Score | shared | multi_head | Untrained |", "|---|---|---|---|", *lines, sep="\n")


if __name__ == "__main__":
    main()
