"""The columns of a multiple-choice task. The candidates' count among its texts, after the others."""

import re
from dataclasses import replace

from ...data.columns import ColumnChooser, Columns, holds_lists, listed, parted
from ...data.names import SURE_TEXT_NAMES, matching_columns, name_key, require_column
from ...modeling.errors import UsageError, listing
from ...modeling.task import Task

_LIST_NAMES = ("choices.text", "choices", "options", "candidates", "endings")
_ONE_CANDIDATE = re.compile(r"(choice|option|ending|candidate|answer|sol)?([a-h]|\d+)")
_QUESTION_NAMES = (
    "context",
    "passage",
    "article",
    "premise",
    "ctx",
    "goal",
    "question",
    "questionstem",
    "sent1",
    "sent2",
)
_RIGHT_NAMES = ("label", "answerkey", "answer", "correct", "correctanswer", "target", "gold")


class MultipleChoiceColumns(ColumnChooser):
    def _candidate_columns(self) -> list[str]:
        """A label's letter or number goes by the marks in their names, wherever they stand."""
        marks = {name: match[2] for name in self.names if (match := _ONE_CANDIDATE.fullmatch(name_key(name)))}
        return sorted(marks, key=lambda name: marks[name].zfill(9))

    def _evident_candidates(self) -> list[str]:
        """Such as option1 and option2, or A, B and C, beside a label that is a mark. Two letters may be a pair."""
        found = self._candidate_columns()
        if not 2 + all(len(name) == 1 for name in found) <= len(found) <= 10 or not (
            right := self._first(_RIGHT_NAMES)
        ):
            return []
        are_marks = all(len(cell.strip()) == 1 for cell in self.profiles[right].distinct)
        has_question = self._first([*_QUESTION_NAMES, *sorted(SURE_TEXT_NAMES)])
        return found if are_marks and has_question and all(self.profiles[name].has_words for name in found) else []

    def shows_kind(self, task: Task) -> bool:
        if task.choices_column is not None:
            return True
        # Where every row has the same candidates, they are a classifier's labels.
        found = listed(self._first_of_lists(_LIST_NAMES)) or self._evident_candidates()
        if (
            task.labels
            or not found
            or {*found} & {*(task.text_columns or ())}
            or len(self.profiles[found[0]].distinct) == 1
        ):
            return False
        right = self._first(_RIGHT_NAMES)
        return right is not None and (task.label_column or self._first([task.name])) in (None, right)

    def _choices(self, task: Task, strict: bool) -> list[str]:
        saved = parted(listed(task.choices_column), self.names)
        if saved and (strict or all(matching_columns(name, self.names) for name in saved)):
            found = [require_column(name, self.names, self.place, "choices_column") for name in saved]
        else:
            found = listed(self._first_of_lists(_LIST_NAMES)) or self._candidate_columns()
        if len(found) < 2 and not (found and holds_lists(self.table, found[0])):
            raise UsageError(
                f"In {self.place}, no list of candidates is in {listing(found or self.names)}. Set choices_column to a "
                'column of lists such as ["heat", "cold"], or to several columns with a candidate each.'
            )
        return found

    def texts(self, task: Task, strict: bool) -> list[str]:
        self.choices = self._choices(task, strict)
        taken = {*self.choices, *([] if task.text_columns else listed(self._first(_RIGHT_NAMES)))}
        others = ColumnChooser(self.table.drop_columns(list(taken)), self.place)
        usual = [found for name in _QUESTION_NAMES if (found := self._first([name]))]
        is_saved = task.text_columns and (
            strict or all(matching_columns(name, self.names) for name in task.text_columns)
        )
        return (others.texts(task, strict) if is_saved or not usual else usual) + self.choices

    def _unnamed_labels(self, task: Task, saved: list[str], texts: list[str]) -> list[str]:
        return listed(self._first(_RIGHT_NAMES)) or super()._unnamed_labels(task, saved, texts)

    def naming(self, task: Task, columns: Columns) -> Task:
        named, count = super().naming(task, columns), len(self.choices)
        return replace(
            named, text_columns=columns.texts[:-count], choices_column=self.choices if count > 1 else self.choices[0]
        )
