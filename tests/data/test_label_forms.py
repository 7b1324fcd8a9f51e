"""Labels as people and tools write them: the same targets, or a stop that names the key that settles it."""

import bz2
import csv
import json
import lzma
import random
import zipfile

import numpy as np
import pandas as pd
import pytest

from hf_unify.modeling.errors import UsageError
from hf_unify.modeling.task import Task
from hf_unify.tasks.prepare import read_examples
from tests import tiny

NAMES = ["billing", "delivery", "login", "other"]


def marks(own):
    return [int(name in own) for name in NAMES]


def label_studio(row, own):
    result = [{"from_name": "topic", "type": "choices", "value": {"choices": own}}]
    cancelled = {"was_cancelled": True, "result": [{"from_name": "topic", "value": {"choices": ["wrong"]}}]}
    return {"id": 1, "project": 3, "data": row, "annotations": [cancelled, {"result": result}]}


# Each takes a row with its text, and the row's labels.
FORMS = {
    "list": lambda row, own: row | {"labels": own},
    "python list": lambda row, own: row | {"labels": str(own)},
    "numpy list": lambda row, own: row | {"labels": str(np.array(own))},
    "tuple": lambda row, own: row | {"labels": str(tuple(own))},
    **{
        f"joined by {mark}": lambda row, own, mark=mark: row | {"labels": mark.join(own)}
        for mark in (", ", "|", "#", " ")
    },
    "multi-hot": lambda row, own: row | {"labels": marks(own)},
    "multi-hot floats": lambda row, own: row | {"labels": str(np.array(marks(own), dtype=float))},
    "multi-hot truths": lambda row, own: row | {"labels": str(list(map(bool, marks(own))))},
    "columns": lambda row, own: row | dict(zip(NAMES, marks(own), strict=True)),
    "spaCy": lambda row, own: row | {"cats": dict(zip(NAMES, map(float, marks(own)), strict=True))},
    "doccano": lambda row, own: row | {"label": own, "Comments": []},
    "Prodigy": lambda row, own: row | {"accept": own, "answer": "accept", "options": [{"id": "billing"}]},
    "Label Studio": label_studio,
    "Label Studio, flat": lambda row, own: row | {"topic": {"choices": own} if own[1:] else own[0], "annotator": 1},
}
ONLY_JSON = ("Label Studio", "Prodigy")


def write_rows(path, rows):
    if path.suffix == ".jsonl":
        return tiny.write_jsonl(path, rows)
    cells = [
        {key: json.dumps(one) if isinstance(one, list | dict) else one for key, one in row.items()} for row in rows
    ]
    return tiny.write_csv(path, cells)


def labels_of(data):
    targets = [target if isinstance(target, list) else [target] for target in data.splits["train"]["target"]]
    return [sorted(data.task.labels[at] for at in target) for target in targets]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("most", [1, 3])
def test_random_labels_read_back_equal(prepare, tmp_path, form, most):
    for seed in range(4):
        draw = random.Random(seed)
        truths = [[name] for name in NAMES] + [draw.sample(NAMES, draw.randint(1, most)) for _ in range(40)]
        texts = [f"the text of row {at}" for at in range(len(truths))]
        rows = [FORMS[form]({"text": text}, own) for text, own in zip(texts, truths, strict=True)]
        path = tmp_path / ("rows.jsonl" if seed % 2 or form in ONLY_JSON else "rows.csv")
        data = prepare(write_rows(path, rows), **{"labels": NAMES} if "multi-hot" in form else {})
        assert list(data.splits["train"]["text"]) == texts
        assert labels_of(data) == list(map(sorted, truths))
        assert most == 1 or data.task.kind == "multi_label"
        assert read_examples(data.task, path)[0]["target"] == data.splits["train"]["target"]


def test_unnamed_marks_are_labels_by_position(labelled, prepare):
    data = prepare(labelled(["[0, 1, 0]", "[1, 1, 0]", "[0, 0, 1]", "[-1, -1, -1]"]))
    assert labels_of(data) == [["1"], ["0", "1"], ["2"]]
    assert labels_of(prepare(labelled(["[3, 1]", "[2]", "[0, 1]"]))) == [["1", "3"], ["2"], ["0", "1"]]


@pytest.mark.parametrize(
    ("cells", "kind", "targets"),
    [
        (["[0.8, 0.2]", "[0.3, 0.7]"], "binary", [0, 1]),
        (["[0.8, 0.6]", "[0.1, 0.2]"], "multi_label", [[0, 1], []]),
    ],
)
def test_probabilities_are_soft_targets(labelled, prepare, cells, kind, targets):
    data = prepare(labelled(cells))
    assert (data.task.kind, data.splits["train"]["target"]) == (kind, targets)
    np.testing.assert_allclose(list(data.splits["train"]["soft_target"]), list(map(json.loads, cells)), atol=1e-6)


def test_rows_that_a_tool_marks_as_open_have_no_label(prepare, tmp_path, write, labelled):
    def counts(path):
        data = prepare(path)
        return labels_of(data), data.counts["train"]["unlabelled"]

    answers = zip("aabb", ("accept", "reject", "ignore", "accept"), strict=True)
    prodigy = [{"text": f"text {label} {answer}", "label": label, "answer": answer} for label, answer in answers]
    doccano = [{"text": f"text {at}", "label": own, "Comments": []} for at, own in enumerate((["a"], [], [], ["b"]))]
    for rows in (prodigy, doccano):
        assert counts(tiny.write_jsonl(tmp_path / "rows.jsonl", rows)) == ([["a"], ["b"]], 2)
    assert counts(write(["text,a,b", "one,1,0", "two,-1,-1", "three,-1,0", "four,0,1"])) == ([["a"], ["b"]], 2)
    assert counts(labelled(["a", "-", "\N{EN DASH}", "b"])) == ([["a"], ["b"]], 2)
    assert prepare(labelled(["+", "-"])).task.labels == ["+", "-"]


PHRASES = ["Parcels", "Parcels, pallets, or other freight", "Invoices", "Passwords, codes, or sign-in"] * 3


@pytest.mark.parametrize(
    ("cells", "keys", "key", "cure", "expected"),
    [
        (PHRASES, {}, "kind: classification", {"kind": "classification"}, [[cell] for cell in PHRASES]),
        (PHRASES, {"kind": "multi_label"}, "label_separator", {"label_separator": ";"}, [[cell] for cell in PHRASES]),
        (["a", "b", "a/b"], {}, "label_separator", {"label_separator": "/"}, [["a"], ["b"], ["a", "b"]]),
        (
            ["c# c", "c# go"],
            {"kind": "multi_label"},
            "label_separator",
            {"label_separator": " "},
            [["c", "c#"], ["c#", "go"]],
        ),
        (
            ["47.10", "47.11", "62.01"] * 3,
            {},
            "kind: classification",
            {"kind": "classification"},
            [["47.10"], ["47.11"], ["62.01"]] * 3,
        ),
        (["1.200", "950", "12.500"], {}, "decimal_mark", {"decimal_mark": ","}, [1200, 950, 12500]),
        (["1.200", "950", "12.500"], {"range": [0, 20000]}, "decimal_mark", {"decimal_mark": "."}, [1.2, 950, 12.5]),
        (["1,200", "950", "12,500"], {}, "decimal_mark", {"decimal_mark": "."}, [1200, 950, 12500]),
    ],
    ids=range(8),
)
def test_a_stop_names_the_key_that_gives_the_right_reading(labelled, prepare, cells, keys, key, cure, expected):
    with pytest.raises(UsageError, match=key):
        prepare(labelled(cells), **keys)
    data = prepare(labelled(cells), **keys | cure)
    assert (labels_of(data) if data.task.labels else data.splits["train"]["target"]) == expected


def test_codes_with_a_leading_zero_are_classes(labelled, prepare):
    assert prepare(labelled(["01.11", "47.10", "47.1"])).task.labels == ["01.11", "47.10", "47.1"]


def test_a_label_on_every_row_is_a_stop(labelled, prepare):
    with pytest.raises(UsageError, match=r"Every row .* has 'all'"):
        prepare(labelled(["['all', 'a']", "['all', 'b']"] * 10))


def test_listed_spellings_stay_apart_and_merged_ones_are_shown(labelled, prepare):
    path = labelled(["US", "us", "US", "uk"])
    assert prepare(path, labels=["US", "us", "UK"]).splits["train"]["target"] == [0, 1, 0, 2]
    assert any("'us' as 'US'" in note for note in prepare(path).notes)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv", "frame"])
def test_a_containers_printed_form_is_never_a_text(prepare, tmp_path, name):
    for key, value in (("text", ["a", "b"]), ("text", {"en": "a"})):
        rows = [{key: value, "ner_tags": [0, at]} for at in range(3)]
        with pytest.raises(UsageError, match=r"lists, objects or bytes.*tokens"):
            prepare(pd.DataFrame(rows) if name == "frame" else write_rows(tmp_path / name, rows))


@pytest.mark.parametrize("name", ["rows.jsonl", "frame"])
def test_dotted_names_reach_into_objects(prepare, tmp_path, name):
    rows = [{"post": {"body": f"text {at}"}, "meta": {"tag": {"main": "ab"[at % 2]}, "year": 2020}} for at in range(4)]
    source = pd.DataFrame(rows) if name == "frame" else write_rows(tmp_path / name, rows)
    data = prepare(source, text_columns="post.body", label_column="meta.tag.main")
    assert (data.splits["train"]["text"][1], labels_of(data)[1]) == ("text 1", ["b"])


def test_flattened_and_haystack_answers_keep_their_starts(prepare, tmp_path):
    common = {"question": "Where does it end?", "context": "Oslo says that it ends in Oslo."}
    for name in ("rows.jsonl", "rows.csv"):
        for own in (
            {"answers.text": ["Oslo"], "answers.answer_start": [26]},
            {"text": "Oslo", "answer_start": 26, "answer_category": "SHORT"},
        ):
            data = prepare(write_rows(tmp_path / name, [common | own] * 2))
            assert (data.task.kind, data.splits["train"]["target"][0]) == ("span", [{"text": "Oslo", "start": 26}])


def test_three_texts_are_joined(write, prepare):
    path = write(["a,b,c,label", "one,two,three,x", "four,,six,y"])
    assert prepare(path, text_columns="a,b,c").splits["train"]["text"] == ["one two three", "four  six"]
    assert prepare(path, text_columns=["a", "c"], text_separator=" | ").splits["train"]["text"][0] == "one | three"


ROWS = [{"text": "the first, text", "label": "a"}, {"text": "the second text", "label": "b"}]


def as_text(rows):
    return "text,label\n" + "".join(f'"{row["text"]}",{row["label"]}\n' for row in rows)


def save(form, folder):
    path = folder / f"rows.{form}"
    if form in ("csv.bz2", "csv.xz"):
        path.write_bytes((bz2 if form == "csv.bz2" else lzma).compress(as_text(ROWS).encode()))
    elif form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("__MACOSX/._rows.csv", "x")
            archive.writestr("rows.csv", as_text(ROWS))
    elif form == "txt":
        path.write_text("".join(f"__label__{row['label']} {row['text']}\n" for row in ROWS))
    elif form == "psv":
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter="|").writerows([("id", *ROWS[0]), *((7, *row.values()) for row in ROWS)])
    elif form == "classes":
        for row in ROWS:
            (path / row["label"]).mkdir(parents=True)
            (path / row["label"] / "1.txt").write_text(row["text"] + "\n")
    else:
        (folder / "part1.csv").write_text(as_text(ROWS[:1]))
        (folder / "part2.csv").write_text("Label;Text\nb;the second text\n")
        return str(folder / "part*.csv") if form == "glob" else [folder / "part1.csv", folder / "part2.csv"]
    return path


@pytest.mark.parametrize("form", ["csv.bz2", "csv.xz", "zip", "txt", "psv", "classes", "glob", "several"])
def test_other_containers_give_the_same_rows(prepare, tmp_path, form):
    data = prepare(save(form, tmp_path))
    assert (list(data.splits["train"]["text"]), labels_of(data)) == ([row["text"] for row in ROWS], [["a"], ["b"]])


def test_a_fault_among_several_files_is_named_with_its_file(prepare, tmp_path):
    with pytest.raises(UsageError, match=r"line 2 of part2\.csv: The label 'b'"):
        prepare(save("glob", tmp_path), labels=["a", "c"])
    with zipfile.ZipFile(save("zip", tmp_path), "a") as archive:
        archive.writestr("more.csv", as_text(ROWS))
    with pytest.raises(UsageError, match="must hold one file"):
        prepare(tmp_path / "rows.zip")


def test_only_a_usual_name_stands_in_for_the_saved_label_column(write):
    task = Task("task", "classification", ["text"], "team", labels=["a", "b"])
    assert read_examples(task, write(["text,queue", "one,a"]))[1]["labelled"] == 0
    assert read_examples(task, write(["text,queue,Label", "one,a,b"]))[0]["target"] == [1]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[0, 1]", "[1, 0]", "[]"], [["1"], ["0"]]),
        (["[0, 1, 1]", "NA", "[1, 0, 0]"], [["1", "2"], ["0"]]),
        (["0,1,1", "1,0,0", "0,0,0"], [["1", "2"], ["0"], []]),
        (["[False  True  True]", "[ True False False]"], [["1", "2"], ["0"]]),
        (["[np.str_('a'), np.str_('b')]", "[np.str_('a')]"], [["a", "b"], ["a"]]),
        (["Food, drink", "['Rent', 'Food, drink']", "Rent"], [["Food, drink"], ["Food, drink", "Rent"], ["Rent"]]),
    ],
)
def test_printed_forms_that_could_pass_for_others(labelled, prepare, cells, expected):
    assert labels_of(prepare(labelled(cells))) == expected


def test_what_only_looks_like_labels_or_thousands_is_refused(labelled, prepare):
    with pytest.raises(UsageError, match="kind: tagging"):
        prepare(labelled(["['O', 'O', 'B-PER']", "['B-LOC']", "['O', 'B-LOC', 'O']"]), kind="multi_label")
    with pytest.raises(UsageError, match="a mark for each label"):
        prepare(labelled(["[1, 0, 0]", "[Infinity, 0, 1]", "[0, 1, 0]"]))
    with pytest.raises(UsageError, match=r"line 3.*marks no thousands"):
        prepare(labelled(["1.200,5", "3.5"]), decimal_mark=",")


def test_columns_of_probabilities_are_a_choice_and_yes_is_the_positive(write, prepare):
    data = prepare(write(["text,yes,no", "one,0.6,0.4", "two,0.2,0.8"]), label_column=["yes", "no"])
    assert (data.task.kind, data.task.positive_label, labels_of(data)) == ("binary", "yes", [["yes"], ["no"]])
    assert data.splits["train"]["soft_target"][0] == pytest.approx([0.4, 0.6])


def test_a_top_level_column_comes_before_a_nested_one(prepare, tmp_path):
    rows = [{"body": "own", "sentiment": one, "parent": {"text": "other"}, "meta": {"label": "x"}} for one in "ab"]
    task = prepare(tiny.write_jsonl(tmp_path / "rows.jsonl", rows)).task
    assert (task.text_columns, task.label_column) == (["body"], "sentiment")
