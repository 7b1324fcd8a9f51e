"""One pass through the encoder for each distinct sequence, however many tasks read it."""

from functools import cached_property
from itertools import islice
from typing import Any

import torch

from ...modeling.answering import Answerer
from ...modeling.base_model import UnifyModel
from ...modeling.encoder.encoding import Reads
from ...modeling.text.featurizer import Joined

# As many as a probe reads, which for a wide encoder is 64 MB.
_KEPT_SEQUENCES = 8192
_FOR_THE_TRAINER = {
    *("weight", "update_weight", "share", "row_weights"),
    *("seed", "rows", "host_labels", "sequences", "others"),
}

_Sequence = tuple[tuple[int, ...], int]


def _hashable(sequence: Joined) -> _Sequence:
    """A single text's second segment starts at its task's own `max_seq_length`, which makes no difference."""
    ids, second = sequence
    return tuple(ids), min(second, len(ids))


def model_inputs(model: UnifyModel, batches: list[dict[str, Any]]) -> dict[str, Any]:
    """For one pass over the batches of one task or several, with each distinct sequence once."""
    by_task = [{name: value for name, value in batch.items() if name not in _FOR_THE_TRAINER} for batch in batches]
    if len(batches) == 1:
        return by_task[0]
    places: dict[_Sequence, int] = {}
    for inputs, batch in zip(by_task, batches, strict=True):
        inputs["places"] = [places.setdefault(_hashable(sequence), len(places)) for sequence in batch["sequences"]]
    tokens = model.featurizer.pad([(list(ids), second) for ids, second in places])
    return tokens.to(model.device)._asdict() | {"together": by_task}


class SharingAnswerer(Answerer):
    """Encodes a text once for all the tasks that read it whole, in their probes or in one evaluation."""

    @cached_property
    def _known(self) -> dict[tuple[_Sequence, Reads], torch.Tensor]:
        return {}

    def _features_of(self, sequences: list[Joined], reads: Reads) -> list[torch.Tensor]:
        if reads == "tokens":
            return super()._features_of(sequences, reads)
        keys = [(_hashable(sequence), reads) for sequence in sequences]
        new = {key: sequence for key, sequence in zip(keys, sequences, strict=True) if key not in self._known}
        found = dict(zip(new, super()._features_of(list(new.values()), reads), strict=True))
        self._known.update(islice(found.items(), max(0, _KEPT_SEQUENCES - len(self._known))))
        return [found[key] if key in found else self._known[key] for key in keys]
