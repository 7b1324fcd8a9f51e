"""The data report as text for a terminal."""

from collections.abc import Iterator
from typing import Any

from ..data.source import SPLITS

_TABLE_COLUMNS = {
    "rows": "rows",
    "labelled": "labelled",
    "used": "used",
    "mean_tokens": "mean tokens",
    "p95_tokens": "95% up to",
    "max_tokens": "longest",
    "truncated": "truncated",
    "read_in_windows": "read in windows",
    "windows": "windows",
    "questions_shortened": "questions cut",
    "answers_in_no_window": "answers in no window",
    "duplicates": "duplicates",
}
_MOST_LABELS_SHOWN = 30


def format_report(report: dict[str, dict[str, Any]], short: bool) -> str:
    """`short` gives each task a line, with its notes and warnings; the long form adds tables."""
    blocks = []
    for name, entry in report.items():
        splits = {split: entry[split] for split in SPLITS if split in entry}
        title = f"{name} ({entry['kind']})"
        lines = [f"{title}: {_brief(splits)}"] if short else [title, *(f"  {line}" for line in _details(entry, splits))]
        lines += [f"  {note}" for note in entry["notes"]]
        lines += [f"  Warning: {warning}" for warning in entry["warnings"]]
        blocks.append("\n".join(lines))
    return ("\n" if short else "\n\n").join(blocks)


def _brief(splits: dict[str, dict[str, Any]]) -> str:
    def one(split: str, counts: dict[str, Any]) -> str:
        key = next((key for key in ("questions_shortened", "read_in_windows") if key in counts), "truncated")
        cut = f" ({counts[key]:,} {_TABLE_COLUMNS[key]})" if counts.get(key) else ""
        return f"{counts['used']:,} {split} rows{cut}"

    return ", ".join(one(split, counts) for split, counts in splits.items())


def _details(entry: dict[str, Any], splits: dict[str, dict[str, Any]]) -> Iterator[str]:
    named = {role: [names] if isinstance(names, str) else names for role, names in entry["columns"].items() if names}
    yield "; ".join(f"{role}: {', '.join(names)}" for role, names in named.items())
    if "share_of_batches" in entry:
        yield f"share of training batches: {entry['share_of_batches']:.1%}"
    keys = [key for key in _TABLE_COLUMNS if any(key in counts for counts in splits.values())]
    rows = [
        [split, *(f"{counts[key]:,.0f}" if key in counts else "" for key in keys)] for split, counts in splits.items()
    ]
    yield from _table(["split", *(_TABLE_COLUMNS[key] for key in keys)], rows)

    by_label = {split: counts["label_counts"] for split, counts in splits.items() if "label_counts" in counts}
    labels = list({label: None for counts in by_label.values() for label in counts})
    if len(labels) > _MOST_LABELS_SHOWN:
        yield f"the commonest and the rarest of {len(labels):,} labels (the JSON report has all):"
        labels.sort(key=lambda label: entry["label_counts"].get(label, 0), reverse=True)
        labels = labels[: _MOST_LABELS_SHOWN // 2] + labels[-_MOST_LABELS_SHOWN // 2 :]
    if labels:
        rows = [[label, *(f"{counts.get(label, 0):,}" for counts in by_label.values())] for label in labels]
        yield from _table(["label", *by_label], rows)
    for split, counts in splits.items():
        if scores := counts.get("scores"):
            yield f"{split} scores: {scores['min']:g} to {scores['max']:g}, mean {scores['mean']:.3g}"


def _table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for first, *others in (header, *rows):
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        yield "  ".join([first.ljust(widths[0]), *cells]).rstrip()
