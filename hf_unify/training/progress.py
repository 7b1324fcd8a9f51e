"""What a run prints while it trains."""

from statistics import fmean
from typing import Any

from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerState


class Progress(TrainerCallback):
    """A short line for each log and evaluation, under a bar unless `disable_tqdm` is set."""

    def __init__(self, main_metrics: dict[str, str]) -> None:
        self.main_metrics = main_metrics
        self.bar: Any = None

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        hidden = args.disable_tqdm or not state.is_world_process_zero
        self.bar = tqdm(initial=state.global_step, total=state.max_steps, leave=False, disable=hidden)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self.bar.update()

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self.bar.close()

    def on_log(self, args: Any, state: TrainerState, control: Any, logs: dict[str, float], **_: Any) -> None:
        keys = {f"{task} {metric}": f"eval_{task}_{metric}" for task, metric in self.main_metrics.items()}
        values = {name: logs[key] for name, key in (keys | {"validation loss": "eval_loss"}).items() if key in logs}
        # The tasks' own losses can be compared with those on validation. Trainer's has the added ones in it.
        if losses := [logs[f"{task}_loss"] for task in self.main_metrics if "loss" in logs and f"{task}_loss" in logs]:
            values["training loss"] = fmean(losses)
        shown = ", ".join(f"{name} {value:.3f}" for name, value in values.items())
        if shown and state.is_world_process_zero:
            place = f"step {state.global_step}/{state.max_steps}, epoch {state.epoch or 0:.3g}: "
            tqdm.write(place + shown if state.max_steps else shown)
