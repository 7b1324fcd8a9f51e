"""Fine-tune one encoder for many text tasks.

Names load on first use, so that `hf-unify --help` answers without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .registration import register_with_transformers

if TYPE_CHECKING:
    from .data.source import Source
    from .estimators.classifier import UnifyClassifier
    from .estimators.regressor import UnifyRegressor
    from .inference.predictor import Predictor
    from .modeling.errors import UsageError
    from .modeling.models import MultiHeadModel, SpanModel
    from .modeling.qa_head_model import QAHeadModel
    from .modeling.task import Task
    from .training.trainer import UnifyTrainer
    from .training.training_args import UnifyTrainingArguments

__all__ = [
    "MultiHeadModel",
    "Predictor",
    "QAHeadModel",
    "Source",
    "SpanModel",
    "Task",
    "UnifyClassifier",
    "UnifyRegressor",
    "UnifyTrainer",
    "UnifyTrainingArguments",
    "UsageError",
]
_MODULES = {
    "MultiHeadModel": "modeling.models",
    "Predictor": "inference.predictor",
    "QAHeadModel": "modeling.qa_head_model",
    "Source": "data.source",
    "SpanModel": "modeling.models",
    "Task": "modeling.task",
    "UnifyClassifier": "estimators.classifier",
    "UnifyRegressor": "estimators.regressor",
    "UnifyTrainer": "training.trainer",
    "UnifyTrainingArguments": "training.training_args",
    "UsageError": "modeling.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


register_with_transformers()
