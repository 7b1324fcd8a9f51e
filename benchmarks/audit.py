"""How many changed labels `hf-unify audit` finds, beside cleanlab on the same embeddings, and in what time.

python -m benchmarks.audit --data_dir DIR [--only NAME ...] [--rows N] [--seed N] [--timed]

Of each set, 5% of the rows get a wrong label at random. A method's score is the share of changed rows among as many of
its top suspects. `--timed` also times one epoch of training; nothing else should run on the machine meanwhile.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from cleanlab import Datalab
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from transformers import TrainerCallback

from hf_unify.auditing import audit
from hf_unify.cli.config import read_run
from hf_unify.cli.main import main as hf_unify
from hf_unify.training.trainer import UnifyTrainer

from .labelled_sets import labelled_set

_CHANGED = 0.05
_WARM_UP, _TIMED_STEPS = 5, 100
_CLASSES = ("stackoverflow", "hwu64", "banking77", "trec", "sst2")
# From a row's label, all rows' labels and a generator, to a label that may differ.
Change = Callable[[Any, list[Any], np.random.Generator], Any]


def another_class(label: Any, labels: list[Any], random: np.random.Generator) -> Any:
    return random.choice(sorted(set(labels))).item()


def another_rows(label: Any, labels: list[Any], random: np.random.Generator) -> Any:
    return labels[random.integers(len(labels))]


def one_label_swapped(label: list[str], labels: list[Any], random: np.random.Generator) -> list[str]:
    kept = random.permutation(label)[1:].tolist()
    return sorted({*kept, another_class(None, [one for own in labels for one in own], random)})


def one_entity_changed(tags: list[str], labels: list[Any], random: np.random.Generator) -> list[str]:
    """It gets another type, or is left out."""
    if not (firsts := [at for at, tag in enumerate(tags) if tag.startswith("B-")]):
        return tags
    first, type_ = random.choice(firsts), another_class(None, [tag[2:] for own in labels for tag in own], random)
    after = next(at for at, tag in enumerate([*tags, "O"]) if at > first and not tag.startswith("I-"))
    return tags[:first] + [f"{tag[:2]}{type_}" if type_ else "O" for tag in tags[first:after]] + tags[after:]


def read_set(data_dir: Path, name: str) -> tuple[pd.DataFrame, str, Change]:
    """Rows whose last column is the label, the task's kind, and how a label is changed."""
    if name in _CLASSES:
        return labelled_set(data_dir, name).train, "classification", another_class
    if name == "nlupp":
        rows = pd.read_json(data_dir / "nlupp/banking.jsonl", lines=True)[["text", "intents"]].dropna()
        return rows.assign(intents=rows.intents.map(sorted)), "multi_label", one_label_swapped
    if name == "snips":
        rows = pd.read_json(data_dir / "snips/train.jsonl", lines=True)
        return rows[["tokens", "tags"]], "tagging", one_entity_changed
    file, label, kind = {
        "sts": ("sts-train", "similarity", "regression"),
        "quora": ("quora-dev", "is_duplicate", "binary"),
    }[name]
    rows = pd.read_csv(data_dir / f"cs224n/{file}.csv", sep="\t")[["sentence1", "sentence2", label]].dropna()
    return rows, kind, another_rows


def with_changes(labels: list[Any], change: Change, seed: int) -> tuple[list[Any], set[int]]:
    random, noisy, changed = np.random.default_rng(seed), list(labels), set()
    while len(changed) < round(_CHANGED * len(labels)):
        row = int(random.integers(len(labels)))
        if row not in changed and (label := change(labels[row], labels, random)) != labels[row]:
            noisy[row] = label
            changed.add(row)
    return noisy, changed


def cleanlab_rankings(features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Its tutorial's logistic regression, also with the weaker penalty that suits unit vectors, and its Datalab."""
    rankings, folds = {}, StratifiedKFold(5, shuffle=True, random_state=0)
    for penalty in (1, 10):
        classifier = LogisticRegression(alpha=1 / penalty, max_iter=400)
        shares = cross_val_predict(classifier, features, labels, cv=folds, method="predict_proba")
        rankings[f"cleanlab, C={penalty}"] = get_label_quality_scores(labels, shares).argsort()
    lab = Datalab({"label": labels}, label_name="label", verbosity=0)
    lab.find_issues(features=features, issue_types={"label": {}})
    return rankings | {"cleanlab, Datalab on the features": lab.get_issues("label").label_score.to_numpy().argsort()}


class Stopwatch(TrainerCallback):
    """Stops a run once it has timed some steps. Batches are random, so those stand for the epoch's."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == _WARM_UP:
            self.began = time.perf_counter()
        if state.global_step == _WARM_UP + _TIMED_STEPS:
            steps_an_epoch = state.max_steps / args.num_train_epochs
            self.epoch_seconds = (time.perf_counter() - self.began) / _TIMED_STEPS * steps_an_epoch
            control.should_training_stop = True


def epoch_seconds(flags: list[str], folder: Path) -> float:
    """Of a default run's steps alone: without reading, the heads' start, evaluation and saving."""
    only_steps = ["--validation_fraction", "0", "--save_strategy", "no"]
    run, stopwatch = read_run([*flags, *only_steps, "--output_dir", str(folder / "model")]), Stopwatch()
    UnifyTrainer(args=run.args, tasks=run.prepare(), callbacks=[stopwatch]).train()
    return stopwatch.epoch_seconds


def measure(name: str, options: argparse.Namespace, folder: Path) -> dict[str, float]:
    rows, kind, change = read_set(options.data_dir, name)
    rows = rows.sample(min(options.rows or len(rows), len(rows)), random_state=options.seed)
    labels, changed = with_changes(rows.iloc[:, -1].tolist(), change, options.seed)
    rows.assign(**{rows.columns[-1]: labels}).to_json(folder / "train.jsonl", orient="records", lines=True)
    flags = ["--train_file", str(folder / "train.jsonl"), "--kind", kind, "--label_column", rows.columns[-1]]

    with patch.object(audit, "FoldModels", wraps=audit.FoldModels) as models:
        started = time.perf_counter()
        assert hf_unify(["audit", *flags, "--output", str(folder / "suspects.csv")]) == 0
        seconds = time.perf_counter() - started
    rankings = {"hf_unify": pd.read_csv(folder / "suspects.csv").line.to_numpy() - 1}
    if kind == "classification" and not options.timed:
        units = models.call_args.args[1]
        assert len(units.examples) == len(rows)
        rankings |= cleanlab_rankings(units.features.numpy(), units.targets)
    found = {method: len(changed & {*ranked[: len(changed)]}) / len(changed) for method, ranked in rankings.items()}
    times = {"audit, seconds": seconds, "epoch, seconds": epoch_seconds(flags, folder)} if options.timed else {}
    return {"rows": len(rows)} | {key: round(value, 3) for key, value in (found | times).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument(
        "--only", nargs="+", choices=(*_CLASSES, "nlupp", "snips", "sts", "quora"), default=_CLASSES[:2]
    )
    parser.add_argument("--rows", type=int, help="a sample of each set")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timed", action="store_true", help="times the audit and an epoch, and leaves cleanlab out")
    options = parser.parse_args()
    for name in options.only:
        with TemporaryDirectory() as folder:
            print(name, json.dumps(measure(name, options, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
