"""The folder that an export goes into."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..modeling.errors import UsageError


@contextmanager
def new_folder(name: str) -> Iterator[Path]:
    """A folder to fill. Its files reach `name` only once all are written, so a failed export leaves none there."""
    out = Path(name).expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{name} is there already, and nothing is overwritten. Name a new or empty folder.")
    # Within `out` where it exists, as that may be a mounted volume in a parent that cannot be written to.
    nearest = next(folder for folder in (out, *out.parents) if folder.is_dir())
    with TemporaryDirectory(prefix=".export_", dir=nearest) as partial:
        yield Path(partial)
        out.mkdir(parents=True, exist_ok=True)
        for path in Path(partial).iterdir():
            path.rename(out / path.name)
