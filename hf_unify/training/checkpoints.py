"""Writing checkpoints, and resuming from them."""

from typing import Any

from transformers import Trainer


class CheckpointTrainer(Trainer):
    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """Without Trainer's pickled arguments, which hold tokens and local paths."""
        if self.args.should_save:
            self.unify_model.save_pretrained(output_dir or self.args.output_dir, state_dict=state_dict)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        config = self.unify_model.config
        config.untrained_heads = type(config).from_pretrained(resume_from_checkpoint).untrained_heads
