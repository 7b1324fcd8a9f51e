"""Opens a file, compressed or not, and turns what goes wrong into a message."""

import hashlib
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from fsspec.compression import compr
from fsspec.utils import infer_compression

from ...modeling.errors import UsageError, listing, suggestion

try:
    from compression.zstd import ZstdError
except ImportError:  # Python can be built without zstd, and then no file is read as such.
    ZstdError = OSError  # type: ignore[assignment,misc]

MAX_CELL_LENGTH, MAX_LINE_LENGTH = 1_000_000, 20_000_000
# For what is held in memory whole: a JSON document, or a workbook's texts.
MAX_DOCUMENT_LENGTH = 200_000_000


def require_path(path: Path) -> None:
    if not path.exists():
        beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggestion(path.name, beside)
        raise UsageError(f"{path} does not exist. {hint if hint.endswith('?') else 'Check the path.'}")
    if not (path.is_file() or path.is_dir()):
        raise UsageError(f"{path} is a pipe or a device, and data is read more than once. Save it to a file first.")


def extension(path: Path) -> str:
    return Path(path.stem if infer_compression(path.name) else path.name).suffix.lower()


def file_hash(path: Path) -> str:
    require_path(path)
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, ZstdError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} cannot be read: {error}. Check that it is whole and that you may read it.") from None


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    names = [name for name in archive.namelist() if not name.endswith(("/", ".DS_Store")) and "__MACOSX" not in name]
    if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
        raise UsageError(f"{path} must hold one file, with no password, but has {listing(names) or 'none'}. Unzip it.")
    return archive.open(names[0])


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with _reading(path), path.open("rb") as file, ExitStack() as stack:
        named = infer_compression(path.name)
        # Browsers unpack a download and keep its name, and the other way round.
        compression = "gzip" if file.peek(2)[:2] == b"\x1f\x8b" else None if named == "gzip" else named
        if compression == "zip":
            yield stack.enter_context(_only_member(stack.enter_context(zipfile.ZipFile(file)), path))
        else:
            yield stack.enter_context(compr[compression](file, mode="rb")) if compression else file


def lines_of(file: IO[str], path: Path, longest: int = MAX_LINE_LENGTH) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
        if len(line) > longest:
            raise UsageError(f"{path}, line {number} has over {longest:,} characters, which is the limit. Split it.")
        yield line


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
