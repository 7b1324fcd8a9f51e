"""The batch size, rates, epochs and intervals that the user left open, from the encoder and the size of the data."""

from collections.abc import Callable
from math import ceil

from transformers.trainer_utils import IntervalStrategy, SaveStrategy

from ..training_args import BATCH_SIZE, UnifyTrainingArguments

# The steps that a small data set's run aims for, and the most epochs that it takes to get them.
_FROM_A_PROBE, _FROM_NOTHING = (60, 6), (300, 20)
_FEWEST_EPOCHS, _STEPS_OF_AN_EPOCH = 3, 100
# Tasks of these many rows bear a higher rate, and from a probe, frozen layers.
MANY_ROWS = 2000
# With these many rows, in these many steps, a third epoch no longer pays.
_ROWS_FOR_TWO_EPOCHS, _STEPS_FOR_TWO_EPOCHS = 6400, 200
# An epoch of a few steps takes less time than its checkpoint.
_STEPS_BETWEEN_CHECKPOINTS = 25


def batch_size_for(tagged_rows: int | None, windows: float) -> int:
    """Fewer rows where each is many `windows`, and where a few `tagged_rows` have to give a head enough steps."""
    by_rows = (
        BATCH_SIZE if tagged_rows is None else min(BATCH_SIZE, max(BATCH_SIZE // 4, tagged_rows // _STEPS_OF_AN_EPOCH))
    )
    return min(by_rows, max(2, BATCH_SIZE // int(windows)))


def choose_schedule(
    args: UnifyTrainingArguments,
    hidden_size: int,
    rows: int,
    fewest_rows: int,
    has_head_start: bool,
    freezes_layers: bool,
    is_bilinear: bool,
    batches: Callable[[], int],
) -> None:
    """Fills `args`. `fewest_rows` are those of the smallest task, and `batches` counts those of an epoch.

    Narrow encoders take larger steps, new heads larger ones still, and small data sets more epochs. With
    `has_head_start`, a sentence encoder's heads start from probes, so a few large steps of the encoder suffice.
    """
    if args.learning_rate is None:
        by_width = 1e-4 if hidden_size <= 512 else 3e-5 if hidden_size <= 768 else 1e-5
        factor = 10 if args.lora_rank else 2 if has_head_start else 1
        if freezes_layers and fewest_rows >= MANY_ROWS:
            # The lower layers have fewer steps to get there.
            factor = 3 if hidden_size <= 512 else 2
        args.learning_rate = 1e-3 if args.freeze_encoder else round(by_width * factor, 12)
    if args.head_learning_rate is None:
        # A step moves both factors of a bilinear head, and so moves its logits many times as far as a linear one's.
        most = 5e-4 if has_head_start else 2e-4 if is_bilinear else 2e-3
        faster = max(args.learning_rate, min(20 * args.learning_rate, most))
        args.head_learning_rate = args.learning_rate if args.freeze_encoder else faster
    if args.num_train_epochs is not None:
        return
    if has_head_start and "per_device_train_batch_size" in args.left_open:
        # A file that fits one batch gets two steps from each epoch.
        args.per_device_train_batch_size = min(args.train_batch_size, max(BATCH_SIZE // 4, ceil(rows / 2)))
    updates = max(1, batches() // (args.world_size * args.gradient_accumulation_steps))
    steps, most_epochs = _FROM_A_PROBE if has_head_start else _FROM_NOTHING
    args.num_train_epochs = min(most_epochs, max(_FEWEST_EPOCHS, ceil(steps / updates)))
    if has_head_start and fewest_rows >= _ROWS_FOR_TWO_EPOCHS and updates >= _STEPS_FOR_TWO_EPOCHS:
        args.num_train_epochs = 2

    by_epoch = {"eval_strategy", "save_strategy"} <= args.left_open and args.save_strategy == "epoch"
    if args.recipe == "auto" and by_epoch and not args.early_stopping_patience and updates < _STEPS_BETWEEN_CHECKPOINTS:
        args.save_strategy, args.save_steps = SaveStrategy.STEPS, updates * ceil(_STEPS_BETWEEN_CHECKPOINTS / updates)
        if args.eval_strategy != "no":
            args.eval_strategy, args.eval_steps = IntervalStrategy.STEPS, args.save_steps
