"""The default recipe beside its peers, all on MiniLM. Nothing else should run on the machine meanwhile.

python -m benchmarks.few_rows --data_dir DIR [--only NAME ...] [--release CHECKOUT] [--for_tuning]
"""

import argparse
import io
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from hf_unify import Predictor
from hf_unify.cli.main import main as hf_unify

from .labelled_sets import LabelledSet, labelled_set
from .workloads import MINILM

Classifier = Callable[[list[str]], Sequence[str]]
Contender = Callable[[pd.DataFrame, int, Path], Classifier]

_BROAD = ("trec", "ag_news", "sst2", "emotion")
_INTENTS = ("hwu64", "banking77")
_SETFIT_STEPS = 300


def _train(flags: list[object], release: Path | None) -> None:
    arguments = ["train", *map(str, flags)]
    if release is None:
        assert hf_unify(arguments) == 0
    else:
        subprocess.run([sys.executable, "-m", "hf_unify", *arguments], cwd=release, check=True, capture_output=True)


def _classifier(folder: Path, task: str | None = None) -> Classifier:
    return lambda texts: [record["prediction"] for record in Predictor.from_pretrained(folder).predict(task, texts)]


def ours(rows: pd.DataFrame, seed: int, folder: Path, release: Path | None = None) -> Classifier:
    rows.to_csv(folder / "train.csv", index=False)
    _train(["--train_file", folder / "train.csv", "--output_dir", folder / "model", "--seed", seed], release)
    return _classifier(folder / "model")


def probe(rows: pd.DataFrame, seed: int, folder: Path) -> Classifier:
    encode = partial(SentenceTransformer(MINILM).encode, normalize_embeddings=True)
    head = LogisticRegression(alpha=1 / 30, max_iter=1000).fit(encode(list(rows.text)), rows.label)
    return lambda texts: head.predict(encode(texts))


def setfit(rows: pd.DataFrame, seed: int, folder: Path) -> Classifier:
    """Its defaults: one epoch over all pairs, of which the rarer sort is repeated."""
    counts = rows.label.value_counts().to_numpy()
    pairs = 2 * max((counts * (counts + 1)).sum() // 2, (counts.sum() ** 2 - (counts**2).sum()) // 2)
    steps = _SETFIT_STEPS if pairs / TrainingArguments().embedding_batch_size > _SETFIT_STEPS else -1
    args = TrainingArguments(output_dir=str(folder), max_steps=steps, seed=seed, save_strategy="no", report_to="none")
    model = SetFitModel.from_pretrained(MINILM)
    Trainer(model, args, Dataset.from_pandas(rows, preserve_index=False)).train()
    model.save_pretrained(folder / "model")
    return model.predict


def _accuracy(truths: Sequence[str], said: Sequence[str]) -> float:
    return float(np.mean(np.array(truths) == np.array(said)))


def _run(contender: Contender, data: LabelledSet, seed: int, metric: Callable = _accuracy) -> tuple[float, float]:
    """The score, and the seconds from the rows to a saved model. The imports are done by then."""
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        started = time.perf_counter()
        classifier = contender(data.train, seed, Path(folder))
        seconds = time.perf_counter() - started
        return metric(list(data.test.label), classifier(list(data.test.text))), seconds


def race(
    title: str, contenders: dict[str, Contender], draws: dict[str, list[LabelledSet]], **options: Callable
) -> None:
    print(f"\n| {title} | {' | '.join(contenders)} |\n|{'---|' * (1 + len(contenders))}")
    table = []
    for name, sets in draws.items():
        runs = [[_run(one, data, seed, **options) for one in contenders.values()] for seed, data in enumerate(sets)]
        table.append(np.mean(runs, axis=0))
        print(
            f"| {name} | {' | '.join(f'{score:.3f} in {seconds:.0f} s' for score, seconds in table[-1])} |", flush=True
        )
    print(f"| Mean | {' | '.join(f'{score:.3f} in {seconds:.1f} s' for score, seconds in np.mean(table, axis=0))} |")


def old_tasks(load: Callable[[str], LabelledSet]) -> None:
    print(
        "\n| Old task, new task | Old before | Old after | Not held | New | New, not held |\n|---|---|---|---|---|---|"
    )
    for names in (("trec", "sst2"), ("sst2", "hwu64"), ("hwu64", "trec")):
        old, new = (load(name).draw(5 if name in _INTENTS else 48, 0) for name in names)
        with TemporaryDirectory() as name, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            folder, starts = Path(name), {}
            for task, data in (("old", old), ("new", new)):
                data.train.to_csv(folder / f"{task}.csv", index=False)
                starts[task] = [f"--tasks.{task}.train_file", folder / f"{task}.csv", "--validation_fraction", 0]
            _train([*starts["old"], "--output_dir", folder / "first"], None)
            for recipe in ("auto", "plain"):
                flags = ["--model_name_or_path", folder / "first", "--recipe", recipe, "--output_dir", folder / recipe]
                _train([*starts["new"], *flags], None)
            cells = [
                ("first", "old", old),
                ("auto", "old", old),
                ("plain", "old", old),
                ("auto", "new", new),
                ("plain", "new", new),
            ]
            scores = [
                _accuracy(data.test.label, _classifier(folder / run, task)(list(data.test.text)))
                for run, task, data in cells
            ]
        print(f"| {', '.join(names)} | {' | '.join(f'{score:.3f}' for score in scores)} |", flush=True)


def demo(releases: dict[str, Path | None]) -> None:
    config = Path(__file__).resolve().parents[1] / "configs/demo/config.yaml"
    for name, release in releases.items():
        with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            _train([config, "--output_dir", folder], release)
            scores = pd.read_json(Path(folder, "eval_results.json"), typ="series")
        print(f"The demo's overall score, {name}: {scores.eval_overall:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--release", type=Path, help="a checkout of an earlier release, to race as well")
    parser.add_argument("--for_tuning", action="store_true", help="score rows of the training files, and no test file")
    parser.add_argument(
        "--rare_files", nargs=2, metavar=("TRAIN", "TEST"), help="CSV files with few rows of the label yes"
    )
    options = parser.parse_args()
    load = partial(labelled_set, options.data_dir, for_tuning=options.for_tuning)
    own = {"hf_unify": ours, "Probe": probe}
    earlier = {"The release": partial(ours, release=options.release)} if options.release else {}

    def draws(names: Sequence[str], rows_a_label: int) -> dict[str, list[LabelledSet]]:
        return {name: [load(name).draw(rows_a_label, seed) for seed in range(options.draws)] for name in names}

    def fixed() -> dict[str, list[LabelledSet]]:
        return {
            f"{name}, {rows}": [load(name, train_file=f"train_{rows}.csv")] for name in _INTENTS for rows in (5, 10)
        }

    races = {
        "few_shot": lambda: race("8 rows a label", own | {"SetFit": setfit}, draws((*_BROAD, *_INTENTS), 8)),
        "fixed": lambda: race("The published splits", own, fixed()),
        "more_rows": lambda: race("64 rows a label", own | earlier, draws(_BROAD, 64)),
        "all_rows": lambda: race("All rows", own | earlier, {"banking77": [load("banking77")]}),
        "old_tasks": lambda: old_tasks(load),
        "demo": lambda: demo({"hf_unify": None} | ({"the release": options.release} if options.release else {})),
    }
    # The first run of each would pay for imports and downloads.
    for contender in (ours, setfit):
        _run(contender, LabelledSet(*[load("sst2").draw(2, 0).train] * 2), 0)
    if options.rare_files:
        rare = LabelledSet(*map(pd.read_csv, options.rare_files))
        title, metric = "F1 of a rare class", partial(f1_score, pos_label="yes")
        races["rare"] = lambda: race(title, own, {"yes": [rare] * options.draws}, metric=metric)
    for name in options.only or races:
        races[name]()


if __name__ == "__main__":
    main()
