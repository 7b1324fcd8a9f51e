from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from hf_unify.data import rows
from hf_unify.data.source import Source
from hf_unify.modeling.errors import UsageError
from hf_unify.modeling.task import Task
from hf_unify.tasks.prepare import prepare_tasks


def texts(data, split):
    return list(data.splits[split]["text"])


def test_the_held_out_split_is_stratified_and_follows_the_seed(labelled, prepare):
    path = labelled("a" * 160 + "b" * 39 + "c")
    data = prepare(path, validation_fraction=0.1)
    assert Counter(data.splits["validation"]["target"]) == {0: 16, 1: 4}
    assert (data.counts["train"]["rows"], data.counts["validation"]["rows"]) == (180, 20)
    assert len({*texts(data, "train"), *texts(data, "validation")}) == 200
    assert texts(prepare(path, validation_fraction=0.1), "validation") == texts(data, "validation")
    assert texts(prepare(path, seed=1, validation_fraction=0.1), "validation") != texts(data, "validation")


def test_held_out_scores_span_the_range(labelled, prepare):
    data = prepare(labelled(n / 40 for n in range(200)), validation_fraction=0.1)
    assert Counter(int(score) for score in data.splits["validation"]["target"]) == dict.fromkeys(range(5), 4)


def test_equal_texts_stay_on_one_side(write, prepare):
    lines = [f"{spelling} {n},{n % 2}" for n in range(50) for spelling in ("my text", "My  Text")]
    data = prepare(write(["text,label", *lines]), validation_fraction=0.2)
    numbers = {split: {text.split()[-1] for text in texts(data, split)} for split in data.splits}
    assert len(numbers["validation"]) == 10
    assert not numbers["train"] & numbers["validation"]


def test_a_group_stays_on_one_side(write, prepare):
    path = write(["text,label,customer", *(f"text {n},{n % 2},c{n // 5}" for n in range(100))])
    data = prepare(path, validation_fraction=0.2, group_column="customer")
    assert set(Counter(int(text.split()[1]) // 5 for text in texts(data, "validation")).values()) == {5}
    assert len(data.splits["validation"]) == 20


def test_every_label_keeps_a_training_row(labelled, prepare):
    data = prepare(labelled("abc"), validation_fraction=0.5)
    assert list(data.splits) == ["train"]
    assert "too few" in data.notes[-1]
    assert Counter(prepare(labelled("abcc"), validation_fraction=0.1).splits["validation"]["target"]) == {2: 1}


def test_tasks_share_a_files_split_and_skip_only_their_own_gaps(write):
    lines = [f"text {n},{'ab'[n % 2] if n % 5 else ''},{n % 2 if n % 7 else ''}" for n in range(140)]
    source = Source(train_file=write(["text,team,urgent", *lines]))
    team, urgent = prepare_tasks([(Task("team"), source), (Task("urgent"), source)], seed=0)
    assert [sum(len(split) for split in data.splits.values()) for data in (team, urgent)] == [112, 120]
    assert not set(texts(team, "validation")) & set(texts(urgent, "train"))
    assert not set(texts(urgent, "validation")) & set(texts(team, "train"))
    other = Source(train_file=source.train_file, validation_fraction=0.3)
    with pytest.raises(UsageError, match="one validation_fraction"):
        prepare_tasks([(Task("team"), source), (Task("urgent"), other)], seed=0)


def test_caps_sample_labelled_splits_and_take_the_first_test_rows(labelled, prepare):
    path = labelled("a" * 50 + "b" * 50)
    data = prepare(
        path, validation_file=path, test_file=path, max_train_samples=20, max_eval_samples=20, max_predict_samples=3
    )
    assert set(data.splits["train"]["target"]) == {0, 1}
    assert set(data.splits["validation"]["target"]) == {0, 1}
    assert data.splits["test"]["target"] == [0, 0, 0]
    assert data.counts["train"] == {"rows": 100, "labelled": 100, "used": 20, "over_cap": 80}
    assert prepare(path, max_train_samples=20, shuffle_before_cap=False).splits["train"]["target"] == [0] * 20


def test_the_test_split_keeps_every_row_in_order(labelled, write, prepare):
    data = prepare(labelled("ab"), test_file=write(["id,text", "007,one", "003,", "005,three"]))
    assert data.splits["test"].to_dict() == {
        "id": ["007", "003", "005"],
        "text": ["one", "", "three"],
        "target": [None] * 3,
    }
    assert data.counts["test"] == {"rows": 3, "labelled": 0, "used": 3, "empty_texts": 1}


def test_a_task_without_training_data(labelled, write, prepare):
    assert prepare(validation_file=labelled("ba")).task.labels == ["a", "b"]
    data = prepare(test_file=write(["text", "one"]), kind="regression", range=[0, 5], label_column="score")
    assert data.splits["test"].features["target"].dtype == "float64"
    with pytest.raises(UsageError, match="has no data"):
        prepare()


def test_rows_across_batches_keep_their_labels(prepare):
    frame = pd.DataFrame({"text": [f"text {n}" for n in range(9000)], "label": [n % 7 for n in range(9000)]})
    data = prepare(frame, validation_fraction=0.1, max_train_samples=5000)
    for split in data.splits.values():
        columns = split.to_dict()
        assert [int(text.split()[1]) % 7 for text in columns["text"]] == columns["target"]


def test_a_second_run_reads_nothing_and_an_edit_is_noticed(labelled, prepare, monkeypatch):
    path = labelled(["a", "b", "", "a"])
    first = prepare(path)
    with monkeypatch.context() as patch:
        patch.setattr(rows, "numbered_tables", None)
        second = prepare(path)
    assert (second.splits["train"]._fingerprint, second.notes) == (first.splits["train"]._fingerprint, first.notes)
    assert second.splits["train"].cache_files
    path.write_text(path.read_text().replace("number 0", "number 9"))
    others = [prepare(path), prepare(path, labels=["b", "a"]), prepare(path, max_train_samples=2)]
    assert len({data.splits["train"]._fingerprint for data in (first, *others)}) == 4


def test_equal_dataframes_have_one_fingerprint(prepare):
    frames = [pd.DataFrame({"text": ["one", last], "label": ["a", "b"]}) for last in ("two", "two", "too")]
    first, same, other = (prepare(frame).splits["train"]._fingerprint for frame in frames)
    assert first == same != other


def test_preparing_one_file_several_times_at_once(labelled, prepare, tmp_path):
    path, cache = labelled("ab" * 500), tmp_path / "cache"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: prepare(path, cache_dir=str(cache), overwrite_cache=True), range(4)))
    assert [list(data.splits["train"]["target"]) for data in results] == [[0, 1] * 500] * 4
    assert not list(cache.rglob("*.tmp"))


@pytest.mark.parametrize(
    "keys", [{"validation_fraction": 1}, {"delimiter": "||"}, {"quoting": "all"}, {"make_unanswerable": 2}]
)
def test_a_wrong_option_is_named(keys):
    with pytest.raises(UsageError, match=next(iter(keys))):
        Source(**keys)
