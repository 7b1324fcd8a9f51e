"""Command lines written for run_glue.py, run_classification.py, run_qa.py and run_ner.py."""

from ..modeling.errors import UsageError
from .settings import Settings
from .values import typed

# The stock scripts' hyperparameters and choice of checkpoint.
STOCK_DEFAULTS: Settings = {
    "recipe": "plain",
    "learning_rate": 5e-5,
    "num_train_epochs": 3,
    "per_device_train_batch_size": 8,
    "warmup_steps": 0,
    "weight_decay": 0,
    "logging_steps": 500,
    "eval_strategy": "no",
    "save_strategy": "steps",
    "save_total_limit": None,
    "load_best_model_at_end": False,
    "validation_fraction": 0,
    "shuffle_before_cap": False,
    "pair_two_texts": True,
}
# By the kind that a script trains, where it differs from run_glue.py.
_BY_KIND: dict[str, Settings] = {"span": {"n_best_size": 20, "doc_stride": 128}, "tagging": {"max_seq_length": 512}}
# run_qa.py abstains only under --version_2_with_negative. In training, the data shows whether to.
WITHOUT_TRAINING: dict[str, Settings] = {"span": {"abstains": False}}
_RENAMED = {
    "evaluation_strategy": "eval_strategy",
    "no_cuda": "use_cpu",
    "null_score_diff_threshold": "threshold",
    "version_2_with_negative": "abstains",
    "per_gpu_train_batch_size": "per_device_train_batch_size",
    "per_gpu_eval_batch_size": "per_device_eval_batch_size",
    "use_auth_token": "token",
    "text_column_names": "text_columns",
    "text_column_name": "text_columns",
    "text_column_delimiter": "text_separator",
    "label_column_name": "label_column",
    "train_split_name": "train_split",
    "validation_split_name": "validation_split",
    "test_split_name": "test_split",
    "metric_name": "metric",
    "shuffle_train_dataset": "shuffle_before_cap",
    "shuffle_seed": "data_seed",
}
# What these ask for, the fast path does anyway or has no need of.
_WITHOUT_EFFECT = (
    *("pad_to_max_length", "use_fast_tokenizer", "ignore_mismatched_sizes", "preprocessing_num_workers"),
    *("group_by_length", "logging_dir", "save_safetensors", "remove_columns", "remove_splits"),
    "return_entity_level_metrics",
)
STOCK_KEYS = (*_RENAMED, *_WITHOUT_EFFECT, "warmup_ratio", "config_name", "do_regression")


def in_our_terms(settings: Settings, kind: str | None = None) -> Settings:
    """The same settings under today's names."""
    ours = {_RENAMED.get(key, key): value for key, value in settings.items() if key not in _WITHOUT_EFFECT}
    # To run_ner.py, task_name is no GLUE task, and only chooses among columns such as ner_tags and pos_tags.
    if "tagging" in (kind, ours.get("kind")) and (name := str(ours.pop("task_name", "ner")).lower()) != "ner":
        ours.setdefault("label_column", f"{name}_tags")
    if ours.get("train_sampling_strategy") == "group_by_length":
        del ours["train_sampling_strategy"]
    if "text_column_names" in settings:
        # run_classification.py joins even two columns.
        ours.setdefault("text_separator", " ")
    if typed("do_regression", ours.pop("do_regression", None), bool | None, ""):
        ours["kind"] = "regression"
    if "warmup_ratio" in ours:
        ratio = typed("warmup_ratio", ours.pop("warmup_ratio"), float, "")
        if not 0 <= ratio <= 1:
            raise UsageError(f"warmup_ratio is a share of the steps, from 0 to 1, but is {ratio}.")
        # As before, a number of steps wins. Trainer reads a value below 1 as a share.
        if not typed("warmup_steps", ours.get("warmup_steps", 0), float, ""):
            ours["warmup_steps"] = min(ratio, 1 - 1e-9)
    if ours.pop("config_name", None) not in (None, ours.get("model_name_or_path")):
        raise UsageError("config_name cannot differ from model_name_or_path. Save the config beside the weights.")
    return ours


def with_stock_defaults(settings: Settings, kind: str | None) -> Settings:
    defaults = STOCK_DEFAULTS | _BY_KIND.get(str(kind), {"max_seq_length": 128})
    if typed("load_best_model_at_end", settings.get("load_best_model_at_end", False), bool, ""):
        defaults["metric_for_best_model"] = "loss"
    return defaults | {"head_learning_rate": settings.get("learning_rate", defaults["learning_rate"])} | settings
