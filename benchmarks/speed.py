"""hf_unify beside its peers, in turn, in one run. Nothing else should run on the machine meanwhile.

python -m benchmarks.speed --data_dir DIR [--only NAME ...] [--peers TEXT] [--compile]
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import torch
from transformers import AutoConfig

from hf_unify.modeling.encoder.precision import DTYPES, native_precision

from . import prediction, training, workloads
from .workloads import BERT, DEBERTA, MINILM, Workload

_CAPPED_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}


class Contender(NamedTuple):
    name: str
    run: Callable[[Workload, str], list[float]]
    # Fewer rows, for a slow contender whose cost does not depend on which.
    rows: int | None = None
    environment: dict[str, str] = {}


class Race(NamedTuple):
    name: str
    work: Callable[[], Workload]
    # The first is ours, and each ratio is to it.
    contenders: list[Contender]
    # Operations for each weight and token: 6 in training, 2 in prediction.
    operations: int


def races(data: Path, device: torch.device, compiled: bool) -> Iterator[Race]:
    precision = native_precision(device)
    plain = {"use_cpu": device.type == "cpu"}
    fast, dtype = plain | ({} if precision == "fp32" else {precision: True}), DTYPES[precision]
    ours = Contender("hf_unify", training.ours)

    def timed(work: Workload, batches: int) -> Workload:
        """A GPU would be through a few batches too soon to time them."""
        return work.cut_to(batches if device.type == "cpu" else workloads.SORTED_TOGETHER)

    defaults = partial(training.stock, batches="padded", **plain)
    in_order = Contender(f"Trainer, {precision}, sorted", partial(training.stock, **fast))
    peers = [
        Contender(f"Trainer, {precision}, the same batches", partial(training.stock, batches="same", **fast)),
        in_order,
        in_order._replace(name=f"{in_order.name}, caches capped", environment=_CAPPED_CACHES),
        *([Contender(f"{in_order.name}, compiled", partial(in_order.run, torch_compile=True))] if compiled else []),
        Contender(f"CrossEncoder, {precision}", partial(training.cross_encoder, **fast)),
    ]
    yield Race(
        "train-bert",
        lambda: timed(workloads.quora(data, BERT, 16), 8),
        [ours, Contender("run_glue.py's defaults", defaults, 16), *peers],
        6,
    )
    yield Race("train-minilm", lambda: timed(workloads.quora(data, MINILM, 32), 12), [ours, *peers], 6)
    yield Race("train-deberta", lambda: timed(workloads.quora(data, DEBERTA, 32), 3), [ours, *peers[:2]], 6)
    asked = partial(training.ours, architecture="qa_head")
    yield Race(
        "train-questions",
        lambda: timed(workloads.sst(data, MINILM, 32), 6),
        [
            Contender("hf_unify, shared", asked),
            Contender("hf_unify, separate", partial(asked, question_layout="separate")),
            Contender(f"five passes, {in_order.name}", partial(training.stock_five_passes, **fast)),
        ],
        6,
    )
    yield Race(
        "train-squad",
        lambda: timed(workloads.squad(data, BERT, 8), 4),
        [ours, Contender("run_qa.py's defaults", defaults, 8), in_order],
        6,
    )

    def first(work: Workload, count: int) -> Workload:
        return replace(work, rows=work.rows[:count])

    sorted_half = Contender(f"stock, {precision}, sorted", partial(prediction.stock_sorted, dtype=dtype))
    int8 = Contender("hf_unify, int8 export", partial(prediction.ours, int8=True))
    runtime = Contender("ONNX Runtime, int8, sorted", prediction.onnx_runtime_int8)
    yield Race(
        "predict-bert",
        lambda: first(workloads.sst(data, BERT, 32), 1000),
        [
            Contender("hf_unify", prediction.ours),
            Contender("hf_unify, pipeline", prediction.our_pipeline),
            sorted_half,
            *(
                [Contender(f"{sorted_half.name}, compiled", partial(sorted_half.run, compiled=True))]
                if compiled
                else []
            ),
            Contender(f"CrossEncoder, {precision}", partial(prediction.cross_encoder, dtype=dtype)),
            int8,
            runtime,
        ],
        2,
    )
    in_int8 = [
        int8,
        runtime,
        Contender("hf_unify, int8, mean pooling", partial(int8.run, mean=True)),
        Contender("our model.onnx alone, sorted", prediction.our_onnx_file),
    ]
    yield Race("int8-bert", lambda: workloads.sst(data, BERT, 32).cut_to(8), in_int8, 2)
    yield Race("int8-minilm", lambda: workloads.sst(data, MINILM, 32).cut_to(25), in_int8, 2)
    yield Race(
        "predict-one",
        lambda: first(workloads.banking(data, BERT), 50),
        [
            int8._replace(run=partial(int8.run, one_by_one=True)),
            Contender("hf_unify", partial(prediction.ours, one_by_one=True)),
            Contender("hf_unify, pipeline", partial(prediction.our_pipeline, one_by_one=True)),
            Contender("stock pipeline", prediction.stock_pipeline),
        ],
        2,
    )
    shared = Contender("hf_unify, shared", prediction.ours_asked)
    separate = Contender("hf_unify, separate", partial(prediction.ours_asked, layout="separate"))
    yield Race("predict-questions", lambda: first(workloads.sst(data, MINILM, 32), 500), [shared, separate], 2)
    yield Race(
        "predict-77-labels",
        lambda: first(workloads.banking(data, MINILM), 1000),
        [
            shared,
            Contender("hf_unify, shared, 2 labels", partial(prediction.ours_asked, labels=2)),
            Contender(
                f"zero-shot pipeline, {precision}, batched", partial(prediction.zero_shot_pipeline, dtype=dtype), 24
            ),
        ],
        2,
    )


def matmul_limit(device: torch.device) -> float:
    """Operations a second, at the best of many products."""
    rows, dtype = (512 if device.type == "cpu" else 16384), DTYPES[native_precision(device)]
    left, right, best = torch.randn(rows, 768).to(device, dtype), torch.randn(768, 3072).to(device, dtype), float("inf")
    for _ in range(200):
        started = time.perf_counter()
        (left @ right)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * rows * 768 * 3072 / best


def _measure(contender: Contender, work: Workload) -> tuple[list[float], float]:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        laps = contender.run(replace(work, rows=work.rows[: contender.rows]), folder)
    on_device = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    return laps, (on_device or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024) / 1e9


def measure(contender: Contender, work: Workload) -> tuple[list[float], float]:
    """In a process of its own, so that no contender has another's allocator settings, caches or peak memory."""
    before = dict(os.environ)
    os.environ.update(contender.environment)
    try:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found = pool.apply(_measure, (contender, work))
            pool.close()
            pool.join()
            return found
    finally:
        os.environ.clear()
        os.environ.update(before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", help="races whose names start so")
    parser.add_argument("--peers", default="", help="only the peers whose names hold this")
    parser.add_argument("--compile", action="store_true", help="add peers under torch.compile, which takes minutes")
    options = parser.parse_args()
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    limit = matmul_limit(device)
    print(f"{device.type}, {torch.get_num_threads()} threads, {native_precision(device)}: {limit / 1e9:.0f} GFLOP/s")
    for race in races(options.data_dir, device, options.compile):
        if options.only and not race.name.startswith(tuple(options.only)):
            continue
        work = race.work()
        config, tokens = AutoConfig.from_pretrained(work.encoder), fmean(work.lengths())
        weights = (
            config.num_hidden_layers * config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
        )
        print(
            f"\n| {race.name} | Rows/s | Tokens/s | Spread | First row's lead | Peak GB | Of the limit |\n{'|---' * 7}|"
        )
        first = None
        for contender in (one for one in race.contenders if one is race.contenders[0] or options.peers in one.name):
            laps, peak = measure(contender, work)
            lap = median(laps)
            first = first or lap
            share = race.operations * weights * tokens / lap / limit
            cells = (
                f"{1 / lap:,.1f}",
                f"{tokens / lap:,.0f}",
                f"{(max(laps) - min(laps)) / lap:.0%}",
                f"{lap / first:.2f}",
            )
            print(f"| {contender.name} | {' | '.join(cells)} | {peak:.2f} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
