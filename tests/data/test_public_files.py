"""Public data sets load with their known counts, given no option but column names."""

import pytest

from hf_unify.data.glue import glue_tasks
from hf_unify.data.readers.stream import stream_rows
from hf_unify.data.source import Source
from hf_unify.tasks.prepare import prepare_tasks

COLA = ["source", "label", "mark", "sentence"]
STSB = ["genre", "file", "year", "number", "score", "sentence1", "sentence2"]
EMOTIONS = ["text", "labels", "id"]

# A file's rows, the kind that it shows (none for a file without labels), and the columns that must be named.
FILES = {
    "cs224n/ids-sst-train.csv": (8544, "classification", {}),
    "cs224n/ids-sst-dev.csv": (1101, "classification", {}),
    "cs224n/ids-sst-test-student.csv": (2210, None, {}),
    "cs224n/sts-train.csv": (6040, "regression", {}),
    "cs224n/sts-dev.csv": (863, "regression", {}),
    "cs224n/sts-test-student.csv": (1725, None, {}),
    "cs224n/quora-train.csv": (104661, "binary", {}),
    "cs224n/quora-dev.csv": (20214, "binary", {}),
    "squad2/dev-v2.0.json": (11873, "span", {}),
    "squad2/by_article/train.json": (9885, "span", {}),
    "squad2/by_article/validation.json": (1988, "span", {}),
    "glue/RTE/train.tsv": (2490, "classification", {}),
    "glue/RTE/dev.tsv": (277, "classification", {}),
    "glue/RTE/test.tsv": (3000, None, {}),
    "glue/MRPC/train.tsv": (3668, "binary", {}),
    "glue/MRPC/dev.tsv": (408, "binary", {}),
    "glue/MRPC/test.tsv": (1725, None, {}),
    "glue/STS-B/train.tsv": (5749, "regression", {}),
    "glue/STS-B/test.tsv": (1379, None, {}),
    "glue/STS-B/original/sts-dev.tsv": (1500, "regression", {"column_names": STSB}),
    "glue/CoLA/in_domain_train.tsv": (8551, "binary", {"column_names": COLA}),
    "glue/CoLA/in_domain_dev.tsv": (527, "binary", {"column_names": COLA}),
    "glue/CoLA/out_of_domain_dev.tsv": (516, "binary", {"column_names": COLA}),
    "glue/SST-2/train.tsv": (6735, "binary", {}),
    "glue/SST-2/dev.tsv": (872, "binary", {}),
    "banking77/train.csv": (10003, "classification", {}),
    "banking77/test.csv": (3080, "classification", {}),
    "goemotions/train.tsv": (43410, "multi_label", {"column_names": EMOTIONS}),
    "goemotions/dev.tsv": (5426, "multi_label", {"column_names": EMOTIONS}),
    "trec/train.csv": (5452, "classification", {"label_column": "fine"}),
    "trec/test.csv": (500, "classification", {"label_column": "coarse"}),
    "ag_news/test.csv": (7600, "classification", {"column_names": ["label", "title", "text"]}),
}


@pytest.mark.parametrize("name", FILES)
def test_every_row_arrives(shared_data, prepare, name):
    rows, kind, keys = FILES[name]
    if kind is None:
        assert sum(map(len, stream_rows(shared_data / name, Source(**keys)))) == rows
    else:
        data = prepare(shared_data / name, **keys)
        unlabelled = 2 if name == "cs224n/quora-dev.csv" else 0
        assert (data.task.kind, data.counts["train"]["rows"], len(data.splits["train"])) == (
            kind,
            rows,
            rows - unlabelled,
        )


def test_unanswerable_questions_stay_so(shared_data, prepare):
    targets = prepare(shared_data / "squad2/dev-v2.0.json").splits["train"].to_dict()["target"]
    assert targets.count([]) == 5945


@pytest.mark.parametrize(
    ("name", "folder", "rows"),
    [
        ("cola", "glue", [8551, 1043]),
        ("mrpc", "glue/MRPC", [3668, 408, 1725]),
        ("rte", "glue", [2490, 277, 3000]),
        ("sst2", "glue", [6735, 872]),
        ("stsb", "glue", [5749, 1500, 1379]),
        *((name, "glue/layout_samples", [1, 1]) for name in ("mnli", "qnli", "qqp")),
    ],
)
def test_glue_presets(shared_data, name, folder, rows):
    (data,) = prepare_tasks(glue_tasks(name, str(shared_data / folder)), seed=0)
    assert [len(split) for split in data.splits.values()] == rows
