"""Counts of whatever was skipped, mended or made, and the sentences that show them."""

from dataclasses import dataclass, field

# Readers add this column: each row's number as the user sees it.
LINE = "__line__"
# Where there are several files, each one's numbers start this far after those of the one before.
LINES_A_FILE = 10**12

_MEANINGS = {
    "title_rows": "rows above the header, skipped",
    "empty_rows": "empty rows, skipped",
    "repeated_headers": "repeats of the header, skipped",
    "short_rows": "rows with fewer cells than there are columns, filled with blanks",
    "long_rows": "rows with more cells than column_names has, whose last cells are ignored",
    "not_accepted": "rows that were rejected or ignored, and so have no label",
    "disputed": "rows on which the annotators disagree, and which so have no label",
    "unlabelled": "rows without a label, left out of training and scoring",
    "without_weight": "rows of weight 0, left out of training and scoring",
    "empty_texts": "rows with an empty text, kept",
    "over_cap": "rows beyond the most samples asked for, left out",
    "answers_moved": "answers whose start was wrong or missing, moved to where their text is",
    "answers_not_in_context": "answers that are not in their context, which can be scored but not trained on",
    "questions_left_out": "questions with no answer in their context, left out of training",
    "repeated_ids": "questions with the id of an earlier one, which files of answers by id cannot tell apart",
    "spans_overlapping": "entities that overlap a longer one, which are scored but not trained on",
    "spans_in_a_word": "entities that start or end inside a word, which are trained on as the whole word",
    "spans_moved": "entities whose offsets did not fit their text, moved to where it is",
    "spans_of_new_types": "entities of a type that the model has no tag for, which count as missed",
    "made_unanswerable": "unanswerable questions made by pairing questions with other contexts",
}


@dataclass
class Tally:
    # What the numbers in `first` count: lines of a text file, rows of a table or records of a JSON document.
    unit: str = "row"
    counts: dict[str, int] = field(default_factory=dict)
    first: dict[str, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    # The keys of a source that the reader has a use for.
    options: list[str] = field(default_factory=list)
    # The names of the files, where the rows come from several.
    files: list[str] = field(default_factory=list)

    def where(self, line: int) -> str:
        file, line = divmod(int(line), LINES_A_FILE)
        return f"{self.unit} {line}" + (f" of {self.files[file]}" if self.files else "")

    def include(self, part: Tally, file: int) -> None:
        self.remarks += [remark for remark in part.remarks if remark not in self.remarks]
        self.options += part.options
        for what, count in part.counts.items():
            self.add(what, part.first.get(what, 0) + file * LINES_A_FILE, count)

    def add(self, what: str, line: int | None = None, count: int = 1) -> None:
        if count:
            self.counts[what] = self.counts.get(what, 0) + int(count)
            if line is not None:
                self.first.setdefault(what, int(line))

    def notes(self) -> list[str]:
        return self.remarks + [
            f"{_MEANINGS[what]}: {count:,}"
            + (f" (the first is {self.where(self.first[what])})" if what in self.first else "")
            for what, count in self.counts.items()
        ]
