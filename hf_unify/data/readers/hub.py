"""Data sets with named splits: on the Hub, in a folder of its layout, or from `save_to_disk`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...modeling.errors import UsageError, listing
from ..source import SPLITS, Source

if TYPE_CHECKING:
    from datasets import Dataset

_USUAL_NAMES = {"train": (), "validation": ("validation", "valid", "dev", "val"), "test": ("test",)}


def has_saved_splits(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file()


def is_saved(path: Path) -> bool:
    return has_saved_splits(path) or (path / "state.json").is_file()


def _load_saved(path: Path) -> dict[str, Dataset]:
    from datasets import load_from_disk

    try:
        saved = load_from_disk(str(path))
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is not a whole save_to_disk folder: {error}. Save it again.") from None
    return dict(saved) if isinstance(saved, dict) else {"train": saved}


def only_split(path: Path) -> Dataset:
    splits = _load_saved(path)
    if len(splits) > 1:
        raise UsageError(f"{path} holds the splits {listing(splits)}. Name one, as in {path / list(splits)[-1]}.")
    return next(iter(splits.values()))


def named_splits(name: str, source: Source) -> dict[str, tuple[str, Dataset]]:
    """For train, validation and test, where the set has them: the split's name there, and its rows."""
    saved = is_saved(Path(name))
    available = _load_saved(Path(name)) if saved else _load(name, source)
    # A split that the user gave another role, such as test for validation, plays only that one.
    free = set(available) - {source.split_name(split) for split in SPLITS}
    chosen = {}
    for split in SPLITS:
        wanted = source.split_name(split)
        if wanted and wanted in available:
            chosen[split] = (wanted, available[wanted])
        elif wanted and not saved and not wanted.isidentifier():  # A slice, such as train[:10%].
            chosen[split] = (wanted, _load(name, source, wanted))
        elif wanted not in (None, "train"):
            raise UsageError(f"{name} has no split {wanted!r}. Set {split}_split to one of {listing(available)}.")
        elif usual := next((key for key in _USUAL_NAMES[split] if key in free), None):
            chosen[split] = (usual, available[usual])
    if not chosen:
        raise UsageError(f"{name} has the splits {listing(available)}. Set train_split or validation_split.")
    return chosen


def _load(name: str, source: Source, split: str | None = None) -> Any:
    from datasets import load_dataset
    from datasets.exceptions import DatasetsError

    try:
        return load_dataset(
            name, source.dataset_config_name, split=split, cache_dir=source.cache_dir, token=source.token
        )
    except (OSError, ValueError, RuntimeError, DatasetsError) as error:
        raise UsageError(
            f"The data set {name!r} cannot be loaded: {' '.join(str(error).split())} "
            "Check dataset_name, dataset_config_name and the connection, or set token for a private set."
        ) from None
