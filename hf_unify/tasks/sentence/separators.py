"""Whether label cells such as `a, b` or `a#b` list several labels, and what stands between those."""

from collections import Counter
from collections.abc import Mapping

from ...modeling.errors import UsageError
from ...modeling.kinds.cells import Cell, label_key, split_labels

# These also occur within labels, so they part a cell only where each part is a label of its own elsewhere.
_RARER = "# /+&"


def _lists(counts: Mapping[str, int], separator: str | None) -> dict[tuple[str, ...], int]:
    """The cells that fall into several parts, and their rows."""
    split = {tuple(map(label_key, split_labels(key, separator))): count for key, count in counts.items()}
    return {parts: count for parts, count in split.items() if len(parts) > 1}


def _are_phrases(lists: dict[tuple[str, ...], int], alone: set[str]) -> bool:
    """Whether half of the parts stand nowhere but in their one cell, as the words of a class's name do."""
    cells = Counter(part for parts in lists for part in set(parts))
    bound = sum(count for parts, count in lists.items() for part in parts if cells[part] == 1 and part not in alone)
    return 2 * bound >= sum(count * len(parts) for parts, count in lists.items())


def _ambiguous(lists: dict[tuple[str, ...], int], separator: str, is_multi_label: bool) -> UsageError:
    example = (", " if separator == "," else separator).join(min(lists))[:80]
    cure = (
        "Set label_separator to what stands between labels, or to ';' if each cell is one label"
        if is_multi_label
        else f"Set kind: classification for one, or label_separator: {separator!r} for several"
    )
    return UsageError(f"A cell such as {example!r} could be one label or several. {cure}.")


def find_separator(cells: Mapping[Cell, int], listed: set[str], is_multi_label: bool) -> tuple[bool, str | None]:
    """Whether the cells list labels, and their separator unless it is a usual one. `listed` are known to be labels."""
    counts: Counter[str] = Counter()
    for cell, count in cells.items():
        if isinstance(cell, str) and label_key(cell) not in listed:
            counts["\n".join(map(label_key, cell.splitlines()))] += count
    alone = {*counts, *listed}

    def shared(lists: dict[tuple[str, ...], int]) -> tuple[bool, bool]:
        """Whether some part also stands alone, and whether some part stands in several cells."""
        parts = Counter(part for parts in lists for part in set(parts))
        return not alone.isdisjoint(parts), max(parts.values(), default=0) > 1

    if lists := _lists(counts, None):
        stands_alone, recurs = shared(lists)
        # A few rows cannot show which parts belong together.
        phrases = _are_phrases(lists, alone) and max(lists.values()) > 2
        if (stands_alone or is_multi_label) and not phrases:
            return True, None
        if stands_alone or recurs or is_multi_label:
            separator = next(mark for mark in ",;|\n" if any(mark in key for key in counts))
            raise _ambiguous(lists, separator, is_multi_label)
        return False, None
    for separator in _RARER:
        lists = _lists(counts, separator)
        if not lists or any(separator in (key[0], key[-1]) for key in counts):
            continue
        are_all_labels = all(part in alone for parts in lists for part in parts)
        comes_in_any_order = len(set(map(frozenset, lists))) < len(lists)
        if are_all_labels and (is_multi_label or comes_in_any_order or separator == "#"):
            return True, separator
        if are_all_labels or (is_multi_label and any(shared(lists))):
            raise _ambiguous(lists, separator, is_multi_label)
    return False, None
