"""Public classification sets, and draws of a few rows from them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

# Of a larger test set, this many rows are scored.
_TEST_ROWS = 1500
TREC_NAMES = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "person",
    "LOC": "location",
    "NUM": "number",
}


@dataclass
class LabelledSet:
    """Both have the columns `text` and `label`."""

    train: pd.DataFrame
    test: pd.DataFrame

    def draw(self, rows_a_label: int, seed: int) -> LabelledSet:
        drawn = self.train.sample(frac=1, random_state=seed).groupby("label").head(rows_a_label)
        return LabelledSet(drawn, self.test)


def _table(path: Path, text: str = "text", label: str = "label", **options: object) -> pd.DataFrame:
    return pd.read_csv(path, **options)[[text, label]].set_axis(["text", "label"], axis=1)


def _files(data_dir: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    if name == "ag_news":
        # Only AG News's test file is at hand, so its first half trains and its second half tests.
        news = pd.read_csv(data_dir / "ag_news/test.csv", names=["label", "title", "description"])
        names = (data_dir / "ag_news/classes.txt").read_text().split()
        rows = pd.DataFrame(
            {"text": news.title + ". " + news.description, "label": [names[at - 1] for at in news.label]}
        )
        return rows[: len(rows) // 2], rows[len(rows) // 2 :]
    if name == "sst2":
        parts = (
            _table(data_dir / f"glue/SST-2/{part}.tsv", "sentence", sep="\t", quoting=3) for part in ("train", "dev")
        )
        return tuple(part.assign(label=part.label.map({0: "negative", 1: "positive"})) for part in parts)
    label = {"trec": "coarse", "banking77": "category"}.get(name, "label")
    parts = (_table(data_dir / name / f"{part}.csv", label=label) for part in ("train", "test"))
    return tuple(part.replace({"label": TREC_NAMES}) if name == "trec" else part for part in parts)


def labelled_set(
    data_dir: Path, name: str, for_tuning: bool = False, train_file: str | None = None, whole_test: bool = False
) -> LabelledSet:
    """With `for_tuning`, the scored rows are taken from the training file, and the test file plays no part."""
    train, test = _files(data_dir, name)
    own = train if train_file is None else _table(data_dir / name / train_file)
    if for_tuning:
        test = (
            train.sample(_TEST_ROWS, random_state=0)
            if train_file is None
            else train[~train.text.isin(own.text)].sample(_TEST_ROWS, random_state=0)
        )
        own = own[~own.text.isin(test.text)]
    is_whole = whole_test or train_file is not None or len(test) <= _TEST_ROWS
    return LabelledSet(own, test if is_whole else test.sample(_TEST_ROWS, random_state=0))
