"""The files and metric keys that users of run_glue.py and run_qa.py parse."""

import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any

from ..data.glue import GLUE_METRICS, GLUE_TASKS
from ..evaluation.outcomes import Outcome, SpanOutcome
from ..modeling.answering import null_threshold
from ..modeling.kinds.span_decoding import SpanAnswer

_MISMATCHED = "mnli_mm"
# Stands for the null odds of a context with no span in it, since JSON has no infinity.
_CERTAIN = 1e9


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def stock_keys(metrics: dict[str, float], names: list[str]) -> dict[str, float]:
    """`eval_combined_score` for a task with several official metrics, MNLI's `_mm` keys, and SQuAD 1.1's name."""
    span_prefixes = [key.removesuffix("HasAns_total") for key in metrics if key.endswith("_HasAns_total")]
    all_answerable = [prefix for prefix in span_prefixes if f"{prefix}NoAns_total" not in metrics]
    added = {f"{prefix}exact_match": metrics[f"{prefix}exact"] for prefix in all_answerable}
    hosts = [name for name in names if name != _MISMATCHED]
    for name in hosts:
        official = [metrics.get(f"eval_{name}_{metric}") for metric in GLUE_METRICS.get(name, ())]
        if len(official) > 1 and None not in official:
            added[f"eval_{name}_combined_score"] = combined = fmean(score or 0.0 for score in official)
            added |= {"eval_combined_score": combined} if len(hosts) == 1 else {}
    prefix = f"eval_{_MISMATCHED}_"
    return added | {
        f"eval_{key.removeprefix(prefix)}_mm": value for key, value in metrics.items() if key.startswith(prefix)
    }


def _n_best(answer: SpanAnswer, threshold: float) -> list[dict[str, Any]]:
    ranked = sorted(answer.ranked(threshold), key=lambda span: -span.logit)
    total = sum(math.exp(span.logit - ranked[0].logit) for span in ranked)
    return [
        {
            "start_logit": span.start_logit,
            "end_logit": span.logit - span.start_logit,
            "text": span.text,
            "probability": math.exp(span.logit - ranked[0].logit) / total,
        }
        for span in ranked
    ]


def write_span_files(folder: Path, prefix: str, outcome: Outcome) -> None:
    """The official scorer's inputs. They go with the scores reported for these rows, so they use the same threshold."""
    if not isinstance(outcome, SpanOutcome):
        return
    answers, threshold = dict(zip(map(str, outcome.ids), outcome.answers, strict=True)), null_threshold(outcome.task)
    files = {
        "predictions": {key: answer.ranked(threshold)[0].text for key, answer in answers.items()},
        "nbest_predictions": {key: _n_best(answer, threshold) for key, answer in answers.items()},
        "null_odds": {key: min(answer.null_odds, _CERTAIN) for key, answer in answers.items()},
    }
    for name, content in files.items():
        write_json(folder / f"{prefix}_{name}.json", content)


def write_glue_predictions(folder: Path, name: str, outcome: Outcome) -> None:
    if isinstance(outcome, SpanOutcome):
        return
    # run_glue.py names the file after its task_name, which is None for a user's own files.
    stock_name = "mnli-mm" if name == _MISMATCHED else name if name in GLUE_TASKS else None
    answers = [record["prediction"] for _, records in outcome.records_in_parts() for record in records]
    # run_classification.py has another name for the file, and writes several labels as a list.
    forms: dict[str, Any] = {f"predict_results_{stock_name}.txt": ",".join} | (
        {} if stock_name else {"predict_results.txt": str}
    )
    for file, of_list in forms.items():
        texts = (
            f"{one:3.3f}" if isinstance(one, float) else of_list(one) if isinstance(one, list) else one
            for one in answers
        )
        lines = ["index\tprediction", *(f"{index}\t{text}" for index, text in enumerate(texts))]
        (folder / file).write_text("\n".join(lines) + "\n", encoding="utf-8")
