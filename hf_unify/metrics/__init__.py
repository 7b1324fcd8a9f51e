"""Metrics that need no network, as `evaluate.Metric` subclasses.

Importing `evaluate` takes seconds, so each class is loaded when it is first asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..modeling.errors import require_choice

if TYPE_CHECKING:
    import evaluate

# Each metric's module and class.
_METRICS = {
    "accuracy": ("classification", "Accuracy"),
    "f1": ("classification", "F1"),
    "precision": ("classification", "Precision"),
    "recall": ("classification", "Recall"),
    "roc_auc": ("classification", "RocAuc"),
    "macro_f1": ("classification", "MacroF1"),
    "micro_f1": ("classification", "MicroF1"),
    "matthews_correlation": ("classification", "MatthewsCorrelation"),
    "off_by_one": ("classification", "OffByOne"),
    "pearson": ("regression", "Pearson"),
    "spearmanr": ("regression", "Spearmanr"),
    "mae": ("regression", "Mae"),
    "mse": ("regression", "Mse"),
    "seqeval": ("entities", "Seqeval"),
    "squad_v2": ("squad_v2", "SquadV2"),
}
_MODULE_BY_CLASS = {class_name: module for module, class_name in _METRICS.values()}

METRIC_NAMES = tuple(_METRICS)
__all__ = ["METRIC_NAMES", "load_metric", *_MODULE_BY_CLASS]


def load_metric(name: str, **options: Any) -> "evaluate.Metric":
    """A new instance of the named metric. `options` are those of `evaluate.Metric`."""
    require_choice("metric", name, METRIC_NAMES)
    _, class_name = _METRICS[name]
    return __getattr__(class_name)(**options)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_CLASS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_CLASS[name]}", __name__), name)
