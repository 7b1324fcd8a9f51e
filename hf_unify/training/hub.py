"""Pushing to the Hub."""

from transformers import Trainer


class HubTrainer(Trainer):
    pass
