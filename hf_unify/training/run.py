"""One whole run: read, train, evaluate, predict, and write the files."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path
from time import time
from typing import Any

from ..data.source import Source
from ..data.writers import prediction_writer
from ..evaluation.outcomes import Outcome
from ..modeling.errors import UsageError
from ..modeling.task import Task
from ..reporting.data_report_text import format_report
from ..reporting.run_report import report_page
from ..reporting.scores import Summary
from ..tasks.families import outcome_class
from .checkpoints.output_dir import remove_model, remove_results
from .checkpoints.own_files import holds_model, require_replaceable, result_names, writing_into
from .checkpoints.resuming import is_inside, resume_point
from .checkpoints.store import output_lock
from .lora import check_lora
from .setup.preparation import Preparation, prepare
from .trainer import UnifyTrainer
from .training_args import UnifyTrainingArguments

logger = logging.getLogger(__name__)

STAGES = {"train": "train", "eval": "validation", "predict": "test"}


@dataclass
class Run:
    args: UnifyTrainingArguments
    tasks: list[tuple[Task, Source]]
    # A stage that is True must have data, one that is False is left out, and any other runs where it has data.
    stages: dict[str, bool]
    is_stock: bool = False
    # The tasks' keys that were set for all of them at once.
    shared_keys: set[str] = field(default_factory=set)

    def prepare(self) -> Preparation:
        trains = self.stages.get("train", True)
        prepared = prepare(self.args, self.tasks, trains=trains, is_stock=self.is_stock, shared_keys=self.shared_keys)
        for data in prepared.data.values() if self.stages.get("eval") is False else ():
            data.folds = None
        for stage, split in STAGES.items():
            if self.stages.get(stage) and not (prepared.split(split) or (stage == "eval" and prepared.folded)):
                raise UsageError(f"--do_{stage} needs {split} data. Give a {split}_file.")
        return prepared


def execute(run: Run) -> Summary | None:
    """Gives nothing on the ranks that do not report."""
    with output_lock(run.args):
        return _execute(run)


def _execute(run: Run) -> Summary | None:
    args, folder = run.args, Path(run.args.output_dir)
    resume = args.resume_from_checkpoint
    require_replaceable(folder, result_names([task.name for task, _ in run.tasks], run.is_stock))
    has_training = any(source.offers_training for _, source in run.tasks)
    if run.stages.get("train", has_training):
        # The trainer checks these too, but only once the data is read and the encoder loaded.
        check_lora(args)
        resume_point(args, resume)
    logger.info("Running with %s.", "the stock script's defaults" if run.is_stock else "hf_unify's defaults")
    prepared = run.prepare()
    if run.is_stock:
        require_replaceable(
            folder, [name for data in prepared.data.values() for name in outcome_class(data.task).other_files]
        )
    logger.info(format_report(prepared.report, short=True))
    trainer = UnifyTrainer(args=args, tasks=prepared)
    if prepared.shares:
        _clear_earlier_run(trainer, resume)
    # Beside a trained model, the report that stands is that of its training data.
    if args.should_save and (prepared.shares or not holds_model(folder)):
        _write_files(folder, {"data_report.json": prepared.report})
    if prepared.shares:
        _train(trainer, resume)

    summary, evaluator = Summary(folder), trainer.evaluator
    if prepared.shares:
        summary.kept_step, summary.last_step = trainer.kept_step, trainer.state.global_step
    if run.stages.get("eval", True) and evaluator.has_validation:
        started = time()
        outcomes = evaluator.final_outcomes or evaluator.outcomes("validation")
        metrics = evaluator.final_metrics or evaluator.score(
            outcomes, "eval", started, lambda _, one: one.all_metrics()
        )
        trainer.save_metrics("eval", metrics)
        # The page goes with the saved model, so it has the thresholds that were fitted.
        summary.add("eval", {name: one.with_task(evaluator.task(name)) for name, one in outcomes.items()}, metrics)
        for name, outcome in outcomes.items() if run.is_stock and args.should_save else ():
            _write_files(folder, outcome.stock_files("eval", name))
    if run.stages.get("predict", True) and prepared.split("test"):
        summary.add("predict", *_predict(trainer, run.is_stock))
    if args.should_save and "eval" in summary.outcomes:
        page = report_page(args.run_name or folder.resolve().name, summary, trainer.state.log_history)
        _write_files(folder, {"report.html": page})
    if args.push_to_hub and prepared.shares:
        trainer.push_to_hub()
    return summary if args.should_save else None


def _write_files(folder: Path, files: dict[str, Any]) -> None:
    """Whatever is no text is written as JSON."""
    with writing_into(folder) as staging:
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content, indent=2, ensure_ascii=False) + "\n"
            (staging / name).write_text(text, encoding="utf-8")


def _clear_earlier_run(trainer: UnifyTrainer, resume: str | bool | None) -> None:
    """What it left would pass for this run's, should this one stop early or write fewer files."""
    args, folder = trainer.args, Path(trainer.args.output_dir)
    checkpoint = trainer.store.resume_point(resume)
    if not args.should_save:
        return
    remove_results(folder)
    goes_on_here = checkpoint is not None and is_inside(checkpoint, args.output_dir)
    # A model that is trained further in its own folder stays until it is replaced, as a resume has to read it.
    if not goes_on_here and Path(args.model_name_or_path).resolve() != folder.resolve():
        remove_model(folder)


def _train(trainer: UnifyTrainer, resume: str | bool | None) -> None:
    args = trainer.args
    logger.info(
        "Training %s on %s in %s: %s, batches of %d, learning rate %g (heads %g).",
        type(trainer.unify_model).__name__,
        args.model_name_or_path,
        args.precision,
        f"{args.max_steps} steps" if args.max_steps > 0 else f"{args.num_train_epochs:g} epochs",
        *(args.per_device_train_batch_size, args.learning_rate, args.head_learning_rate),
    )
    rows = sum(map(len, trainer.prepared.split("train").values()))
    # A signal that comes after the last step waits for the finished model to be written.
    with trainer.interrupts.held():
        trainer.saves_model = True
        metrics = trainer.train(resume).metrics | {"train_samples": rows}
        trainer.save_metrics("train", metrics)
        trainer.save_state()


def _predict(trainer: UnifyTrainer, is_stock: bool) -> tuple[dict[str, Outcome], dict[str, float]]:
    started, folder = time(), Path(trainer.args.output_dir)
    outcomes = trainer.evaluator.outcomes("test")
    if not trainer.args.should_save:
        return {}, {}
    for name, outcome in outcomes.items():
        with writing_into(folder) as staging, prediction_writer(staging / f"predict_{name}.jsonl") as writer:
            ids = outcome.ids
            for part, records in outcome.records_in_parts():
                writer.write(None, ids[part], {name: records})
        if is_stock:
            _write_files(folder, outcome.stock_files("predict", name))
    if not any(outcome.labelled for outcome in outcomes.values()):
        return outcomes, {}
    metrics = trainer.evaluator.score(outcomes, "predict", started, lambda _, outcome: outcome.test_metrics())
    trainer.save_metrics("predict", metrics)
    return outcomes, metrics
