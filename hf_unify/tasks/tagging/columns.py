"""The columns of a tagging task: words and their tags, or a text and its spans."""

from dataclasses import replace
from typing import Any

from ...data.columns import ColumnChooser, holds_lists, label_columns, listed, lists_of
from ...data.names import LABEL_NAMES, SURE_LABEL_NAMES, SURE_TEXT_NAMES, TEXT_NAMES
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.cells import is_blank
from ...modeling.kinds.tagging.tags import is_tag_name
from ...modeling.kinds.words import WORD_LIST_NAMES, reads_words
from ...modeling.task import Task
from .spans import marked_spans

_TAG_NAMES = ("nertags", "tags", "ner", "labels", "label", "slots", "entities", "ents", "spans")
# A wider table has a column for each label. Of a longer cell, the start shows enough.
_MOST_SEARCHED, _MOST_TAGS = 32, 200


class TaggingColumns(ColumnChooser):
    takes_words = True

    def _cells(self, name: str) -> list[Any]:
        return [cell for cell in lists_of(self._sample[name]) if cell and not is_blank(cell)]

    def _holds_spans(self, name: str) -> bool:
        cells = self._cells(name)
        return sum(marked_spans(cell) is not None for cell in cells) > len(cells) / 2

    def _holds_tags(self, name: str) -> bool:
        """Tags such as B-PER, or else lists that are as long as those of the words."""
        rows = [
            cell.split(maxsplit=_MOST_TAGS)[:_MOST_TAGS] if isinstance(cell, str) else cell
            for cell in self._cells(name)
        ]
        if not rows or not all(isinstance(row, list) for row in rows):
            return False
        tags = {str(tag) for row in rows for tag in row}
        if "O" in tags and len(tags) > 1 and all(map(is_tag_name, tags)) and max(map(len, rows)) > 1:
            return True
        words = self._first_of_lists(WORD_LIST_NAMES)
        if words in (None, name) or not holds_lists(self.table, name):
            return False
        pairs = zip(*(lists_of(self._sample[column]) for column in (name, words)), strict=True)
        return sum(bool(own) and len(own) == len(other or ()) for own, other in pairs) >= len(rows) / 2

    def _tag_columns(self, task: Task) -> list[str]:
        """The likeliest first."""
        usual = [found for name in (task.name, *_TAG_NAMES) if (found := self._first([name]))]
        fitting = [
            name
            for name in dict.fromkeys(usual + self.names[:_MOST_SEARCHED])
            if self._holds_spans(name) or self._holds_tags(name)
        ]
        return fitting[:1] if fitting and fitting[0] in usual else fitting

    def shows_kind(self, task: Task) -> bool:
        named = label_columns(task) or listed(self._first([task.name, *sorted(SURE_LABEL_NAMES)]))
        # Prodigy's reader gives every row a label, which for entities is blank.
        named = [
            found for name in named if (found := self._first([name])) and (task.label_column or self._cells(found))
        ]
        if task.label_column or named:
            return len(named) == 1 and (self._holds_spans(named[0]) or self._holds_tags(named[0]))
        # A text with a class column is a classifier's, whatever else has been marked in it.
        has_class = self._first(sorted(LABEL_NAMES - {*_TAG_NAMES, *SURE_LABEL_NAMES})) and self._plain_text()
        return not has_class and bool(self._tag_columns(task))

    def _plain_text(self) -> str | None:
        return self._first(sorted(TEXT_NAMES))

    def input_texts(self, task: Task) -> list[str]:
        """Offsets into a text are of more use than those into its joined words."""
        return listed(self._first(sorted(SURE_TEXT_NAMES)) if reads_words(task) else None) or super().input_texts(task)

    def _texts(self, task: Task, strict: bool) -> list[str]:
        """Spans count in a text, and tags in words, whichever the task was trained on."""
        return (
            self._unnamed_texts(replace(task, text_columns=None), [], strict)
            if reads_words(task)
            else super()._texts(task, strict)
        )

    def _unnamed_texts(self, task: Task, saved: list[str], strict: bool) -> list[str]:
        labels = [name for name in label_columns(task) if name in self.names] or self._tag_columns(task)
        has_spans = any(self._holds_spans(name) for name in labels)
        if (words := self._first_of_lists(WORD_LIST_NAMES)) and not (
            (has_spans or not labels) and self._first(sorted(SURE_TEXT_NAMES))
        ):
            return [words]
        return super()._unnamed_texts(replace(task, label_column=labels or None), saved, strict)

    def _unnamed_labels(self, task: Task, saved: list[str], texts: list[str]) -> list[str]:
        found = [name for name in self._tag_columns(task) if name not in texts]
        if len(found) > 1:
            raise UsageError(f"In {self.place}, {listing(found)} could each hold the tags. Set label_column to one.")
        return found or listed(self._first(_TAG_NAMES))
