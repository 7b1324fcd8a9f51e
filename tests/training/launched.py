"""The script that test_ranks.py launches: runs each config in turn, and writes down what this rank did."""

import os
import signal
import sys
import time
from pathlib import Path
from unittest.mock import patch

import torch

from hf_unify import UnifyTrainer
from hf_unify.cli.main import main

compute_loss, train = UnifyTrainer.compute_loss, UnifyTrainer.train


def observe(config):
    batches = []

    def observed_loss(self, model, inputs, **kwargs):
        batches.append({key: inputs[key] for key in ("task", "weight")} | {"rows": len(inputs["labels"])})
        batches[-1] |= {"epoch": self.batch_sampler.epoch, "cached": "features" in inputs}
        batches[-1]["labels"] = inputs["labels"].tolist()
        return compute_loss(self, model, inputs, **kwargs)

    def observed_train(self, *args):
        output = train(self, *args)
        recomputes = any(getattr(module, "gradient_checkpointing", False) for module in self.model.modules())
        seen = {"weights": self.model.state_dict(), "batches": batches, "recomputes": recomputes}
        torch.save(seen, Path(config).with_name(f"rank{self.args.process_index}.pt"))
        return output

    with patch.multiple(UnifyTrainer, compute_loss=observed_loss, train=observed_train):
        assert main(["train", config]) == 0


def terminate_the_launcher(self, model, inputs, **kwargs):
    """As a scheduler would, in step 2. The launcher is the test's own process, and passes the signal on."""
    if self.state.global_step == 1:
        if self.args.process_index == 0:
            os.kill(os.getppid(), signal.SIGTERM)
        while self.interrupts.received is None:
            time.sleep(0.01)
    return compute_loss(self, model, inputs, **kwargs)


if __name__ == "__main__":
    *configs, terminated = sys.argv[1:]
    for config in configs:
        observe(config)
    with patch.object(UnifyTrainer, "compute_loss", terminate_the_launcher):
        sys.exit(main(["train", terminated]))
