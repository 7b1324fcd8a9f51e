"""`hf-unify compress` beside its teacher: the share of the score that is kept, and the speed-up.

python -m benchmarks.compression --data_dir DIR --only sst2|cs224n [--teacher MODEL] [--work_dir DIR] [--key value ...]

Further flags go to `compress`. Without --teacher, cs224n first trains its own, which takes over an hour on two cores.
Models that are already in --work_dir are used again, and only the stage `speed` needs a quiet machine.
"""

import argparse
import copy
import json
import random
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from transformers import AutoModel

from hf_unify import Predictor, Source
from hf_unify.cli.main import main as hf_unify
from hf_unify.data.rows import load_rows
from hf_unify.fast.process import keep_freed_memory, use_all_cores
from hf_unify.modeling.encoder.encoding import encoder_inputs
from hf_unify.modeling.encoder.precision import DTYPES, native_precision
from hf_unify.modeling.inputs import split_inputs
from hf_unify.modeling.kinds.table import kind_of

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CS224N_CONFIG = Path(__file__).parents[1] / "configs/cs224n_recommended.yaml"
# Each task's files in cs224n/, and its input columns.
CS224N = {
    "sentiment": ("ids-sst", ["sentence"]),
    "paraphrase": ("quora", ["sentence1", "sentence2"]),
    "similarity": ("sts", ["sentence1", "sentence2"]),
}
# As many as the default teacher is trained on.
MOST_TEXTS = 20_000
STAGES = ("scores", "speed")
TIMED_PASSES, STOCK_BATCH_SIZE = 3, 32

Inputs = dict[str, list[tuple[str, ...]]]


def run(*arguments: object) -> None:
    if status := hf_unify(list(map(str, arguments))):
        raise SystemExit(status)


def read_inputs(path: Path, columns: list[str]) -> list[tuple[str, ...]]:
    """Shuffled, so that the first rows are a sample."""
    rows = list(zip(*load_rows(path, Source()).table.select(columns).to_pydict().values(), strict=True))
    return random.Random(0).sample([row for row in rows if all(row)], sum(map(all, rows)))


def write_texts(path: Path, sources: list[Path], dev: Path, columns: list[str], most: int = MOST_TEXTS) -> Path:
    """The training files' inputs without their labels, and without any that the dev file has too."""

    def letters(row: tuple[str, ...]) -> str:
        return "".join(filter(str.isalnum, "".join(row).lower()))

    scored = set(map(letters, read_inputs(dev, columns)))
    rows = [row for source in sources for row in read_inputs(source, columns) if letters(row) not in scored]
    pq.write_table(pa.table(list(map(list, zip(*rows[:most], strict=True))), columns), path)
    return path


def score(predictor: Predictor, dev: dict[str, Path], most_rows: int | None = None) -> dict[str, float]:
    tables = {name: load_rows(path, Source()).table[:most_rows].to_pandas() for name, path in dev.items()}
    scores = {
        name: predictor.evaluate(name, rows)[kind_of(predictor.tasks[name]).main_metric]
        for name, rows in tables.items()
    }
    return scores | {"overall": fmean(scores.values())}


def our_answers(predictor: Predictor, inputs: Inputs) -> Callable[[], object]:
    return lambda: [predictor.predict(name, rows) for name, rows in inputs.items()]


def stock_answers(teacher: Predictor, inputs: Inputs) -> Callable[[], object]:
    """The stock encoder in native precision, on sorted and padded batches. It is spared the heads and the records."""
    model, config = teacher.model, copy.deepcopy(teacher.model.encoder.config)
    config._attn_implementation = None
    encoder = AutoModel.from_config(config, dtype=DTYPES[native_precision(model.device)]).eval().to(model.device)
    encoder.load_state_dict(model.encoder.state_dict(), strict=False)

    @torch.inference_mode()
    def answer() -> None:
        for name, rows in inputs.items():
            task = model.tasks[name]
            token_rows = kind_of(task).tokenize(model.featurizer, *split_inputs(task, rows))
            sequences = sorted(model.sequences(task, token_rows)[0], key=lambda sequence: -len(sequence[0]))
            for begin in range(0, len(sequences), STOCK_BATCH_SIZE):
                tokens = model.featurizer.pad(sequences[begin : begin + STOCK_BATCH_SIZE]).to(model.device)
                encoder(**encoder_inputs(config, tokens), attention_mask=tokens.attention_mask)[0][:, 0].cpu()

    return answer


def seconds(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Each one's median pass after a warm-up. They take turns."""
    laps: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + TIMED_PASSES):
        for name, answer in contenders.items():
            started = time.perf_counter()
            answer()
            laps[name].append(time.perf_counter() - started)
    return {name: median(own[1:]) for name, own in laps.items()}


def measure(options: argparse.Namespace, flags: list[str], work: Path) -> dict[str, object]:
    data, teacher, student = options.data_dir, options.teacher, work / "student"
    if options.only == "sst2":
        training = [data / "glue/SST-2/train.tsv", data / "cs224n/ids-sst-train.csv"]
        teacher, tasks = teacher or DISTILBERT, {"label": (training, data / "glue/SST-2/dev.tsv", ["sentence"])}
    else:
        tasks = {
            name: ([data / f"cs224n/{stem}-train.csv"], data / f"cs224n/{stem}-dev.csv", columns)
            for name, (stem, columns) in CS224N.items()
        }
        if teacher is None and not ((teacher := work / "teacher") / "model.safetensors").exists():
            run("train", CS224N_CONFIG, "--data_dir", data / "cs224n", "--output_dir", teacher)
    if not student.exists():
        texts = [
            f"{name}={write_texts(work / f'{name}.parquet', *files, options.most_texts)}"
            for name, files in tasks.items()
        ]
        run("compress", teacher, student, "--texts", *texts, *flags)
    models = {"teacher": teacher, "student": student}
    if options.only == "cs224n":
        models["student in int8"] = int8 = work / "int8"
        if not int8.exists():
            run("export", student, int8, "--int8")

    use_all_cores()
    keep_freed_memory()
    predictors = {name: Predictor.from_pretrained(model, "cpu") for name, model in models.items()}
    found: dict[str, object] = {}
    if "scores" in options.stages:
        dev_files = {task: files[1] for task, files in tasks.items()}
        scores = {name: score(one, dev_files, options.scored_rows) for name, one in predictors.items()}
        kept = {name: own["overall"] / scores["teacher"]["overall"] for name, own in scores.items()}
        found |= {"scores": scores, "kept": kept}
    if "speed" in options.stages:
        inputs = {name: read_inputs(dev, columns)[: options.timed_rows] for name, (_, dev, columns) in tasks.items()}
        contenders = {name: our_answers(predictor, inputs) for name, predictor in predictors.items()}
        taken = seconds(contenders | {"stock teacher": stock_answers(predictors["teacher"], inputs)})
        found["seconds"] = taken
        for peer in ("teacher", "stock teacher"):
            found[f"speed over the {peer}"] = {name: taken[peer] / taken[name] for name in models if name != peer}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", choices=("sst2", "cs224n"), required=True)
    parser.add_argument("--teacher", help="for cs224n, a model with the tasks " + ", ".join(CS224N))
    parser.add_argument("--work_dir", type=Path, help="keeps the models; default: a temporary folder")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--most_texts", type=int, default=MOST_TEXTS, help="that the student gets of each task")
    parser.add_argument("--scored_rows", type=int, help="the first of each task's dev file; default: all")
    parser.add_argument("--timed_rows", type=int, default=400, help="of each task's dev file")
    options, flags = parser.parse_known_args()
    with TemporaryDirectory() as temporary:
        work = (options.work_dir or Path(temporary)) / options.only
        work.mkdir(parents=True, exist_ok=True)
        print(json.dumps(measure(options, flags, work), indent=2))


if __name__ == "__main__":
    main()
