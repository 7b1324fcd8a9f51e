"""CoNLL columns: a word on each line, and a blank line after each sentence."""

import io
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ...modeling.errors import UsageError
from ...modeling.kinds.tagging.tags import is_tag_name
from ..names import TEXT_NAMES, name_key
from ..source import Source
from ..tally import Tally
from .files import extension, lines_of, open_text
from .grid import usual
from .records import Numbered, record_tables

CONLL_EXTENSIONS = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes")
_SAMPLE_CHARACTERS = 50_000
_HEADINGS = {"token", "tokens", "word", "words"}


class _Layout(NamedTuple):
    has_tabs: bool
    width: int
    token: int
    # The column that holds tags such as O and B-PER, if one does.
    tag: int | None

    def cells(self, line: str) -> list[str]:
        # Not any white space: a word may be, or hold, a no-break space.
        line = line.rstrip("\r\n")
        return (
            [cell.strip(" ") for cell in line.rstrip("\t ").split("\t")]
            if self.has_tabs
            else re.findall(r"[^ \t]+", line)
        )

    def is_remark(self, cells: list[str]) -> bool:
        """A comment, a document marker, or CoNLL-U's line for a contraction. A word may start with # too."""
        is_hash_sign = self.has_tabs or self.tag is None or is_tag_name(cells[min(self.tag, len(cells) - 1)])
        is_word = len(cells) == self.width and self.token == 0 and (cells[0] != "#" or is_hash_sign)
        is_range = self.token == 1 and re.fullmatch(r"\d+[-.]\d+", cells[0])
        return bool(cells[0].startswith("-DOCSTART-") or is_range or (cells[0].startswith("#") and not is_word))


def _sample(path: Path, source: Source) -> list[str]:
    with open_text(path, source.encoding) as file:
        # The last line may be cut short.
        lines = list(io.StringIO(text := file.read(_SAMPLE_CHARACTERS), newline=""))
    return lines[:-1] if len(text) == _SAMPLE_CHARACTERS else lines


def _are_tags(cells: tuple[str, ...]) -> bool:
    return sum(map(is_tag_name, cells)) > 0.9 * len(cells) or cells.count("O") > len(cells) / 3


def _layout(lines: list[str]) -> _Layout:
    filled = [line for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    layout = _Layout(sum("\t" in line.strip() for line in filled) > len(filled) / 2, 0, 0, None)
    rows = list(map(layout.cells, filled))
    width = usual(map(len, rows))
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    is_numbered = width > 2 and sum(cell[:1].isdigit() for cell in columns[0]) > 0.9 * len(columns[0])
    tagged = [at for at in range(width) if _are_tags(columns[at])]
    if tagged == [0] and width == 2:
        return layout._replace(width=width, token=1, tag=0)
    tagged = [at for at in tagged if at > is_numbered]
    # CoNLL-2003 has its chunks before its entities. Files that number their words have inner entities after them.
    return layout._replace(
        width=width, token=int(is_numbered), tag=tagged[0 if is_numbered else -1] if tagged else None
    )


def is_conll(path: Path, source: Source) -> bool:
    """Under any other name, the tags and the blank lines must show it."""
    if extension(path) in CONLL_EXTENSIONS:
        return True
    lines = _sample(path, source)
    layout, rows = _layout(lines), [line for line in lines if line.strip() and not line.startswith("#")]
    if layout.tag is None or _is_header(layout.cells(rows[0]), TEXT_NAMES):
        return False
    fitting = [
        cells for cells in map(layout.cells, rows) if len(cells) == layout.width and " " not in cells[layout.token]
    ]
    tags = [cells[layout.tag] for cells in fitting]
    # Bare types beside O may as well be a table's labels, unless blank lines end sentences.
    has_sentences = len(rows) < len(lines) or any(tag[1:2] in ("-", "_") and is_tag_name(tag) for tag in tags)
    return len(fitting) > 0.9 * len(rows) and "O" in tags and has_sentences


def read_conll(path: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    """A row for each sentence, with `tokens`, `tags`, and `column_N` for each other column."""
    layout = _layout(_sample(path, source))
    # CoNLL-U has no entities, and its parts of speech in the fourth column.
    tag = layout.tag if layout.tag is not None else 3 if (layout.width, layout.token) == (10, 1) else layout.width - 1
    names = source.column_names or [
        "tokens" if at == layout.token else "tags" if at == tag else f"column_{at + 1}" for at in range(layout.width)
    ]
    if len(names) != layout.width:
        raise UsageError(f"{path} has {layout.width} columns, but column_names has {len(names)}. Name each.")

    def records(_: Tally) -> Iterator[Numbered]:
        with open_text(path, source.encoding) as file:
            lines = ((number, layout.cells(line)) for number, line in enumerate(lines_of(file, path), 1))
            for is_sentence, group in groupby(lines, lambda line: bool("".join(line[1]).strip())):
                words = [(number, cells) for number, cells in group if is_sentence and not layout.is_remark(cells)]
                if words and words[0][0] == 1 and _is_header(words[0][1], _HEADINGS):
                    words = words[1:]
                for number, cells in words:
                    if len(cells) != layout.width:
                        raise UsageError(
                            f"{path}, line {number} has {len(cells)} columns, but the other lines have {layout.width}. "
                            "Give each word a line with its tag, and end each sentence with a blank line."
                        )
                if words:
                    columns = zip(*(cells for _, cells in words), strict=True)
                    yield words[0][0], dict(zip(names, map(list, columns), strict=True))

    tally.unit, tally.options = "line", ["encoding", "column_names"]
    return record_tables(records, str(path), tally, batch_size)


def _is_header(cells: list[str], names: set[str]) -> bool:
    return not names.isdisjoint(map(name_key, cells)) and not any(map(is_tag_name, cells))
