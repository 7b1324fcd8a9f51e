"""A search for hyperparameters with Optuna. Each trial is a run of its own, from the same start."""

import copy
from collections.abc import Callable
from dataclasses import fields
from math import ceil
from operator import itemgetter
from tempfile import TemporaryDirectory
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import BestRun

from ...modeling.errors import UsageError, require_choice
from ..losses import Diverged
from ..training_args import UnifyTrainingArguments

try:
    import optuna
except ImportError as error:
    raise UsageError("hyperparameter_search needs Optuna: pip install optuna") from error

Metrics = dict[str, float]
Space = Callable[[optuna.Trial], dict[str, Any]]
Objective = Callable[[Metrics], Any]

_OF_OPTIMIZE = ("timeout", "gc_after_trial", "callbacks", "show_progress_bar")


def space_around(chosen: UnifyTrainingArguments) -> Space:
    """Around the rate and the length that were chosen for this encoder and this data."""
    rate, epochs = chosen.learning_rate or 0.0, ceil(chosen.num_train_epochs or 1)

    def space(trial: optuna.Trial) -> dict[str, Any]:
        trial.suggest_float("learning_rate", rate / 4, rate * 4, log=True)
        trial.suggest_categorical("per_device_train_batch_size", [8, 16, 32])
        if chosen.max_steps < 0:
            trial.suggest_int("num_train_epochs", ceil(epochs / 2), 2 * epochs)
        return trial.params

    return space


def default_objective(args: UnifyTrainingArguments, direction: str | list[str] | None) -> tuple[Objective, str]:
    """The metric that chooses checkpoints. Where that is better the other way, the loss or the overall score."""
    if isinstance(direction, list):
        raise UsageError("Several directions need a compute_objective that gives a value for each.")
    name = (args.metric_for_best_model or "overall").removeprefix("eval_")
    own_direction = "minimize" if args.greater_is_better is False else "maximize"
    if direction not in (None, own_direction):
        name = "loss" if direction == "minimize" else "overall"
    return itemgetter(f"eval_{name}"), direction or own_direction


def _trial_arguments(args: UnifyTrainingArguments, settings: dict[str, Any], folder: str) -> UnifyTrainingArguments:
    trial = copy.copy(args)
    # All trials are scored on the same rows, whatever their seed.
    trial.data_seed = args.rows_seed
    for name, value in settings.items():
        require_choice("key in hp_space", name, [field.name for field in fields(args)])
        setattr(trial, name, value)
    trial.left_open = args.left_open - settings.keys()
    trial.output_dir, trial.report_to, trial.push_to_hub, trial.save_only_model = folder, [], False, True
    trial.follow_recipe()
    trial.check()
    return trial


class _Pruning(TrainerCallback):
    def __init__(self, trial: optuna.Trial, objective: Objective) -> None:
        self.trial, self.objective, self.evaluations = trial, objective, 0

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Metrics, **_: Any) -> None:
        # Not by step, which means something else for each batch size.
        self.evaluations += 1
        self.trial.report(self.objective(metrics), self.evaluations)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def search(
    run: Callable[[UnifyTrainingArguments, list[TrainerCallback]], Metrics],
    args: UnifyTrainingArguments,
    space: Space,
    objective: Objective,
    direction: str | list[str],
    n_trials: int,
    options: dict[str, Any],
) -> BestRun | list[BestRun]:
    """`run` trains with these arguments and further callbacks, and gives the validation scores."""
    if options.pop("n_jobs", 1) != 1:
        raise UsageError("Trials share the random state, so n_jobs must be 1. Start several processes on one storage.")
    directions: list[Any] = direction if isinstance(direction, list) else [direction]
    for one in directions:
        require_choice("direction", one, ("minimize", "maximize"))

    def score(trial: optuna.Trial) -> Any:
        callbacks: list[TrainerCallback] = [] if directions[1:] else [_Pruning(trial, objective)]
        with TemporaryDirectory(prefix="hf_unify_search_") as folder:
            return objective(run(_trial_arguments(args, space(trial), folder), callbacks))

    limits = {name: options.pop(name) for name in _OF_OPTIMIZE if name in options}
    catch = (Diverged, *options.pop("catch", ()))
    # With a seed, processes that share a storage would all try the same values.
    sampler = optuna.samplers.TPESampler(seed=None if options.get("storage") else args.seed)
    options.setdefault("sampler", sampler)
    study = optuna.create_study(directions=directions, **options)
    study.optimize(score, n_trials, catch=catch, **limits)
    best = [
        BestRun(str(trial.number), trial.values if directions[1:] else trial.value, trial.params, study)
        for trial in study.best_trials
    ]
    if not best:
        raise UsageError("No trial finished with a score. Try lower learning rates, or a longer timeout.")
    return best if directions[1:] else best[0]
