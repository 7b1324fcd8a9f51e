"""Opens a file, gzipped or not, and turns what goes wrong into a message."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from ..modeling.errors import UsageError, suggestion

MAX_CELL_LENGTH = 1_000_000


def require_path(path: Path) -> None:
    if not path.exists():
        beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggestion(path.name, beside)
        raise UsageError(f"{path} does not exist. {hint if hint.endswith('?') else 'Check the path.'}")
    if not (path.is_file() or path.is_dir()):
        raise UsageError(f"{path} is a pipe or a device, and data is read more than once. Save it to a file first.")


def extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path} cannot be read: {error}. Check that it is whole and that you may read it.") from None


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        try:
            text = io.TextIOWrapper(file, encoding=encoding or "utf-8-sig", newline="")
        except LookupError:
            raise UsageError(f"Unknown encoding {encoding!r}. Use a name such as utf-8, cp1252 or utf-16.") from None
        try:
            yield text
        except UnicodeError as error:
            where = ""
            if isinstance(error, UnicodeDecodeError):
                # The decoder works on blocks, and reports a position in the last one.
                line, left = 1, file.tell() - len(error.object) + error.start
                file.seek(0)
                while left > 0 and (block := file.read(min(left, 1 << 20))):
                    line, left = line + block.count(b"\n"), left - len(block)
                where = f", line {line}"
            raise not_text(f"{path}{where}", encoding) from None


def not_text(place: str, encoding: str | None) -> UsageError:
    return UsageError(
        f"{place} is not {encoding or 'UTF-8'} text. Save the file as UTF-8, or set encoding: "
        "cp1252 is usual for CSV from Excel on Windows, and utf-16 for its 'Unicode text'."
    )


def cell_too_long(place: str) -> UsageError:
    return UsageError(
        f"{place} has a cell of over {MAX_CELL_LENGTH:,} characters, which is the limit. "
        "Shorten or split the text, or close the quote that it opens."
    )
