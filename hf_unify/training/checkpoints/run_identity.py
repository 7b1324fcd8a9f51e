"""What must stay the same for a resumed run to be the run that was broken off."""

import json
from pathlib import Path
from typing import Any

from ...data.cache import fingerprint
from ...modeling.base_model import UnifyModel
from ...modeling.errors import UsageError
from ..setup.frozen_features import encoder_identity
from ..setup.preparation import Preparation
from ..training_args import UnifyTrainingArguments
from .resuming import resume_state

_SETTINGS = (
    # These decide what is in each batch.
    *("seed", "data_seed", "per_device_train_batch_size", "gradient_accumulation_steps", "dataloader_drop_last"),
    *("mixing", "mixing_temperature", "one_task_per_batch", "max_questions", "recipe"),
    # These decide which weights are trained.
    *("freeze_encoder", "progressive_freezing", "lora_rank", "lora_alpha", "zero_shot"),
    # A change to these would be lost, as the checkpoint's optimizer and best score bring their own.
    *("optim", "learning_rate", "head_learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon"),
    *("metric_for_best_model", "greater_is_better", "early_stopping_patience"),
)
_OF_THE_MODEL = (
    "model_type",
    "format_version",
    "base_model",
    "question_layout",
    "head_layers",
    "head_dropout",
    "pooling",
)
_OF_THE_ENCODER = ("model_type", "hidden_size", "num_hidden_layers", "vocab_size")
_MOST_SHOWN = 8

# Facts by their description, in groups: the run's own under "", and each task's under its name.
Identity = dict[str, dict[str, Any]]


def run_identity(args: UnifyTrainingArguments, prepared: Preparation, model: UnifyModel) -> Identity:
    used = {name: data for name, data in prepared.data.items() if data.splits.keys() & {"train", "validation"}}
    run = {"the list of tasks": list(used), "the number of processes": args.world_size}
    run |= {name: getattr(args, name) for name in _SETTINGS}
    run |= {f"the model's {name}": getattr(model.config, name, None) for name in _OF_THE_MODEL}
    run |= {f"the encoder's {name}": getattr(model.encoder.config, name, None) for name in _OF_THE_ENCODER}
    run["the tokenizer's hash"] = str(model.featurizer.identity)[:8]
    if prepared.answers:
        run["the hash of answers_file"] = fingerprint(prepared.answers)[:8]
    if args.lora_rank or args.freeze_encoder:
        # Adapters and cached features sit on the weights that this run loaded, not on the checkpoint's.
        run["the hash of the encoder's weights"] = encoder_identity(model.encoder)[:8]
    identity = {"": run}
    for name, data in used.items():
        identity[name] = {
            f"the {split} data of task {name!r}": f"{len(rows)} rows with hash {rows._fingerprint[:8]}"
            for split, rows in data.splits.items()
            if split != "test"
        } | {f"{key} of task {name!r}": value for key, value in data.task.without_fit().to_dict().items()}
    return dict(json.loads(json.dumps(identity, default=str)))


def require_same_run(checkpoint: Path, identity: Identity) -> None:
    saved = resume_state(checkpoint)["identity"]
    changes = [
        f"{fact} was {saved[group].get(fact)}, and is now {facts.get(fact)}"
        for group, facts in identity.items()
        if group in saved
        for fact in saved[group] | facts
        if saved[group].get(fact) != facts.get(fact)
    ]
    if changes:
        more = [f"and {len(changes) - _MOST_SHOWN} more"] if len(changes) > _MOST_SHOWN else []
        raise UsageError(
            "\n  ".join([f"Cannot resume from {checkpoint}, as this is another run:", *changes[:_MOST_SHOWN], *more])
            + "\nUndo the change, or start a new run in another output_dir, which may take the checkpoint as its "
            "model_name_or_path."
        )
