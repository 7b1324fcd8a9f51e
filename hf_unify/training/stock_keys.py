"""The metric keys that users of run_glue.py and run_qa.py parse."""

from statistics import fmean

from ..data.glue import GLUE_METRICS

_MISMATCHED = "mnli_mm"


def stock_keys(metrics: dict[str, float], names: list[str]) -> dict[str, float]:
    """`eval_combined_score` for a task with several official metrics, MNLI's `_mm` keys, and SQuAD 1.1's name."""
    span_prefixes = [key.removesuffix("HasAns_total") for key in metrics if key.endswith("_HasAns_total")]
    all_answerable = [prefix for prefix in span_prefixes if f"{prefix}NoAns_total" not in metrics]
    added = {f"{prefix}exact_match": metrics[f"{prefix}exact"] for prefix in all_answerable}
    matched = [name for name in names if name != _MISMATCHED]
    for name in matched:
        official = [metrics.get(f"eval_{name}_{metric}") for metric in GLUE_METRICS.get(name, ())]
        if len(official) > 1 and None not in official:
            added[f"eval_{name}_combined_score"] = combined = fmean(score or 0.0 for score in official)
            added |= {"eval_combined_score": combined} if len(matched) == 1 else {}
    prefix = f"eval_{_MISMATCHED}_"
    return added | {
        f"eval_{key.removeprefix(prefix)}_mm": value for key, value in metrics.items() if key.startswith(prefix)
    }
