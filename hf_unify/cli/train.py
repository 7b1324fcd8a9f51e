"""`hf-unify train`, which the run scripts call too."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

USAGE = """usage: {name} [CONFIG] [--key value ...]

{summary}

CONFIG is YAML or JSON. A flag overrides the key of its name, and reaches into a task
with dots: --tasks.sentiment.weight 2. Every field of TrainingArguments is a key.

  --train_file F --validation_file F --test_file F    one task's files, with no config
  --task_name mrpc,rte [--data_dir DIR]               GLUE presets
  --model_name_or_path NAME                           the encoder, or a checkpoint to go on from
  --architecture multi_head|qa_head                   a head for each task, or one question head
  --output_dir DIR [--overwrite_output_dir | --resume_from_checkpoint true]
  --do_train --do_eval --do_predict                   run as run_glue.py, run_qa.py or run_ner.py would

docs/config.md, in hf_unify's source repository, lists every key."""


def shows_help(argv: Sequence[str], name: str, summary: str) -> bool:
    wanted = not argv or bool({"-h", "--help"} & set(argv))
    if wanted:
        print(USAGE.format(name=name, summary=summary))
    return wanted


def main(argv: Sequence[str], kind: str | None = None, name: str = "hf-unify train") -> None:
    if shows_help(argv, name, "Trains, then evaluates and predicts wherever there are files for it."):
        return
    from ..reporting.ending import print_ending
    from ..training.run import execute
    from .config import read_run

    # Trainer prints its logs.
    with redirect_stdout(sys.stderr):
        summary = execute(read_run(argv, kind))
    if summary is not None:
        print_ending(summary)
