import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value

from hf_unify.modeling.errors import UsageError
from hf_unify.modeling.task import Task
from hf_unify.tasks.prepare import read_examples


@pytest.mark.parametrize(
    ("cells", "kind", "labels", "targets"),
    [
        (["0", "1", "", "1"], "binary", ["0", "1"], [0, 1, 1]),
        (["1", "1.0", " 1", "2", "2E+00", "２"], "classification", ["1", "2"], [0, 0, 0, 1, 1, 1]),
        (["Spam", "spam ", "spam", "ham"], "classification", ["ham", "spam"], [1, 1, 1, 0]),
        (["café", "cafe\u0301", "tea"], "classification", ["café", "tea"], [0, 0, 1]),
        (["TRUE", "yes", "1", "no", "no", "yes"], "binary", ["no", "yes"], [1, 1, 1, 0, 0, 1]),
        (["-1", "+1", "-1"], "binary", ["-1", "1"], [0, 1, 0]),
        (["0", "NA", "1", "#N/A"], "binary", ["0", "1"], [0, 1]),
        (["none", "low", "NA"], "classification", ["low", "NA", "none"], [2, 0, 1]),
        (["10", "9", "2"], "classification", ["2", "9", "10"], [2, 1, 0]),
        (['"0.5"', '"3.25"', '"4.0"'], "regression", None, [0.5, 3.25, 4.0]),
        (["0,5", "3,25", "4"], "regression", None, [0.5, 3.25, 4.0]),
        (["a", "a, b", "B|c"], "multi_label", ["a", "B", "c"], [[0], [0, 1], [1, 2]]),
        (["['a, b', 'c']", "[]", "['c' 'd']"], "multi_label", ["a, b", "c", "d"], [[0, 1], [], [1, 2]]),
        (["0", "1,2", "0,1,2"], "multi_label", ["0", "1", "2"], [[0], [1, 2], [0, 1, 2]]),
        (["Bills, fees", "Login"], "classification", ["Bills, fees", "Login"], [0, 1]),
    ],
)
def test_kind_labels_and_targets(labelled, prepare, cells, kind, labels, targets):
    data = prepare(labelled(cells))
    assert (data.task.kind, data.task.labels, data.splits["train"]["target"]) == (kind, labels, targets)
    assert data.counts["train"].get("unlabelled", 0) == len(cells) - len(targets)


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        (["1", "2", "1,2"], {}, "kind: regression or kind: multi_label"),
        (["a, b", "a, c"], {}, "kind: classification for one, or label_separator"),
        ([str(7 * (n % 30)) for n in range(90)], {}, "kind: classification or kind: regression"),
        ([f"T{n}" for n in range(30)], {}, "looks like an id"),
        ([str(n) for n in range(30)], {"kind": "classification"}, "looks like an id"),
        ([f"c{n // 2}" for n in range(20_002)], {}, "the limit is 10,000"),
        (["1", "2", "about 2", "1"], {}, r"'about 2' \(line 4\)"),
        (["1.5", "2", "high"], {}, "line 4: The score 'high' is not a number"),
        (["1", "7"], {"range": [0, 5]}, "line 3: The score 7 is outside the range"),
        (["a", "c"], {"labels": ["a", "b"], "class_weight": "balanced"}, "line 3: The label 'c'"),
        (["", ""], {}, "No row .* has a label"),
    ],
    ids=range(11),
)
def test_unclear_or_wrong_labels_get_a_message(labelled, prepare, cells, keys, message):
    with pytest.raises(UsageError, match=message) as error:
        prepare(labelled(cells), **keys)
    assert "data.tsv" in str(error.value)


def test_a_short_id_column_is_refused_as_the_label(labelled, prepare):
    with pytest.raises(UsageError, match="looks like an id"):
        prepare(labelled(range(5), column="ticket_id"), label_column="ticket_id")


def test_a_total_row_is_no_example(write, prepare):
    data = prepare(write(["text,score", "one,1.5", "two,4", "three,2.5", "Total,8"]))
    assert (data.task.range, data.counts["train"]["unlabelled"]) == ([1, 4], 1)


def test_a_validation_label_that_training_never_had(labelled, prepare):
    with pytest.raises(UsageError, match=r"dev.tsv, line 3: The label 'c'"):
        prepare(labelled("ab"), validation_file=labelled("ac", "dev.tsv"))


def test_a_test_file_of_minus_ones_has_no_labels_unless_that_is_a_label(labelled, prepare):
    test_file = labelled(["-1", "-1"], "test.tsv")
    assert prepare(labelled("01"), test_file=test_file).splits["test"]["target"] == [None, None]
    assert prepare(labelled(["0.5", "2"]), test_file=test_file).splits["test"]["target"] == [None, None]
    assert prepare(labelled(["-1", "1"]), test_file=test_file).splits["test"]["target"] == [0, 0]


def test_a_mapping_names_the_labels_and_weights_follow_them(labelled, prepare):
    data = prepare(labelled("1222"), labels={2: "good", 1: "bad"}, class_weight="balanced")
    assert (data.task.labels, data.splits["train"]["target"]) == (["good", "bad"], [1, 0, 0, 0])
    assert data.task.class_weight == pytest.approx([2 / 3, 2])


def test_one_column_for_each_label(write, prepare):
    data = prepare(write(["id,text,toxic,rude", "1,one,1,0", "2,two,0,0", "3,three,,", "4,four,1.0,TRUE"]))
    assert (data.task.kind, data.task.labels) == ("multi_label", ["toxic", "rude"])
    assert data.splits["train"]["target"] == [[0], [], [0, 1]]
    with pytest.raises(UsageError, match="line 3: 'rude' holds '2'"):
        prepare(write(["text,toxic,rude", "one,1,0", "two,0,2"]), label_column=["toxic", "rude"])


def hub_split(labels):
    features = Features({"text": Value("string"), "label": ClassLabel(names=["spam", "ham"])})
    return Dataset.from_dict({"text": [f"text {n}" for n in range(len(labels))], "label": labels}, features)


@pytest.mark.parametrize("layout", ["save_to_disk", "parquet"])
def test_hub_splits_keep_their_class_names_and_order(tmp_path, prepare, layout):
    splits = DatasetDict(train=hub_split([0, 1, -1, 1]), validation=hub_split([1, 0]), test=hub_split([-1, -1]))
    if layout == "parquet":
        for name, split in splits.items():
            split.to_parquet(tmp_path / "set" / f"{name}.parquet")
    else:
        splits.save_to_disk(tmp_path / "set")
    data = prepare(dataset_name=str(tmp_path / "set"))
    assert data.task.labels == ["spam", "ham"]
    targets = {name: list(split["target"]) for name, split in data.splits.items()}
    assert targets == {"train": [0, 1, 1], "validation": [1, 0], "test": [None, None]}
    assert str(tmp_path) not in " ".join(data.notes)
    with pytest.raises(UsageError, match=r"no split 'dev'. Set validation_split"):
        prepare(dataset_name=str(tmp_path / "set"), validation_split="dev")


def test_a_list_of_class_labels_is_multi_label(prepare):
    features = Features({"text": Value("string"), "labels": List(ClassLabel(names=["joy", "anger", "fear"]))})
    data = prepare(Dataset.from_dict({"text": ["a", "b"], "labels": [[1, 0], []]}, features))
    assert (data.task.labels, data.splits["train"]["target"]) == (["joy", "anger", "fear"], [[0, 1], []])


@pytest.mark.parametrize(("labels", "targets"), [(["ham", "spam"], [1, 0]), (["LABEL_0", "LABEL_1"], [0, 1])])
def test_a_checkpoints_label_order_wins(labels, targets):
    examples, _ = read_examples(Task("task", kind="classification", labels=labels), hub_split([0, 1]))
    assert examples["target"] == targets


def test_reading_for_a_trained_task_keeps_every_row(labelled):
    task = Task("task", kind="classification", labels=["spam", "ham"], text_columns=["body"], label_column="kind")
    examples, counts = read_examples(task, labelled(["ham", "", "Spam"]))
    assert examples["target"] == [1, None, 0]
    assert counts == {"rows": 3, "labelled": 2, "used": 3, "unlabelled": 1}
