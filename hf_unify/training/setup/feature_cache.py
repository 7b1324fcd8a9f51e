"""A run's rows, with the features that its frozen encoder gives them."""

from ...modeling.answering import Answerer
from ..training_args import UnifyTrainingArguments
from .frozen_features import FrozenFeatures, encoder_identity, require_room
from .preparation import Preparation


def cache_features(answerer: Answerer, prepared: Preparation, args: UnifyTrainingArguments) -> None:
    model, wanted = answerer.model, {}
    identity = encoder_identity(model.encoder)
    for name, data in prepared.data.items():
        task = model.tasks[data.task.scored_as or name]
        # With a choice of phrasings before the text, the encoder's input changes from epoch to epoch.
        if model.prefixes(task) == [None] or len(task.phrasings) == 1:
            # Unlabelled test rows may be many, and no run compares heads on them.
            for split in (split for split in data.tokens if data.counts[split]["labelled"]):
                wanted[name, split] = FrozenFeatures(answerer, task, data.tokens[split], data.source, identity)
    require_room(list(wanted.values()))
    with args.main_process_first(desc="encoding the data"):
        for (name, split), features in wanted.items():
            prepared.data[name].tokens[split] = features.dataset()
