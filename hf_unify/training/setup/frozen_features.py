"""A frozen encoder's features, computed once and kept on disk."""

import shutil
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset
from datasets.fingerprint import Hasher
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from ...data.cache import cache_path, cached_dataset, fingerprint
from ...data.source import Source
from ...data.tokens import column, row_runs
from ...modeling.answering import Answerer
from ...modeling.encoder.precision import DTYPES
from ...modeling.errors import UsageError
from ...modeling.kinds.table import kind_of
from ...modeling.task import Task

_SEQUENCES_AT_ONCE = 512
# Fields of a config that say where it came from, not what it computes.
_PROVENANCE = ("_name_or_path", "architectures", "transformers_version")


def encoder_identity(encoder: PreTrainedModel) -> str:
    """From the weights themselves, since a name or a folder may hold other weights tomorrow."""
    weights = [
        (name, Hasher.hash_bytes(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes()))
        for name, tensor in sorted(encoder.state_dict().items())
    ]
    config = sorted((key, value) for key, value in encoder.config.to_dict().items() if key not in _PROVENANCE)
    return fingerprint(weights, config)


class FrozenFeatures:
    """One split's rows, with what the task's head reads of each."""

    def __init__(self, answerer: Answerer, task: Task, tokens: Dataset, source: Source, encoder: str) -> None:
        self.answerer, self.task, self.tokens, self.source = answerer, task, tokens, source
        self.reads, self.prefixes = answerer.model.head_of(task).reads, answerer.model.prefixes(task)
        self.key = fingerprint("frozen", encoder, tokens._fingerprint, self.reads, self.prefixes, answerer.precision)

    def bytes_to_write(self) -> int:
        if cache_path(self.source, self.key).exists() and not self.source.overwrite_cache:
            return 0
        if self.reads == "tokens":
            vectors = int(column(self.tokens, "length").to_numpy().sum())
        else:
            windows = np.ceil(column(self.tokens, "length").to_numpy() / kind_of(self.task).max_length).sum()
            vectors = int(windows) * len(self.prefixes) * (2 if self.reads == "summary" else 1)
        width = self.answerer.model.encoder.config.hidden_size * DTYPES[self.answerer.precision].itemsize
        return vectors * width + self.tokens.data.nbytes

    def _tables(self) -> Iterator[pa.Table]:
        step, dtype = max(1, _SEQUENCES_AT_ONCE // len(self.prefixes)), DTYPES[self.answerer.precision]
        runs = row_runs(self.tokens, range(len(self.tokens)), step)
        for part, rows in tqdm(runs, f"Encoding {self.task.name}", -(-len(self.tokens) // step), disable=None):
            features = self.answerer.features(self.task, rows)
            cells = [row.to("cpu", dtype).contiguous().view(torch.uint8).numpy().tobytes() for row in features]
            table = self.tokens.with_format("arrow")[part].replace_schema_metadata()
            table = table.append_column("features", pa.array(cells, pa.large_binary()))
            table = table.append_column("shape", pa.array([list(row.shape) for row in features]))
            yield table.append_column("dtype", pa.array([str(dtype).removeprefix("torch.")] * len(cells)))

    def dataset(self) -> Dataset:
        return cached_dataset(self.source, self.key, self._tables)


def require_room(splits: list[FrozenFeatures]) -> None:
    """Refuses, before anything is computed, features that would not fit the disk."""
    distinct = {cache_path(split.source, split.key): split.bytes_to_write() for split in splits}
    for folder in {path.parent for path in distinct}:
        needed = sum(size for path, size in distinct.items() if path.parent == folder)
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise UsageError(
                f"The frozen encoder's features need {needed / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB "
                "free. Set cache_dir to a larger disk, or cache_features: false to run the encoder in every epoch."
            )
