import json
import subprocess
import sys

import pytest
from datasets import Dataset

from hf_unify.data.offsets import locate
from hf_unify.modeling.errors import UsageError
from hf_unify.tasks.span.answers import read_golds

FERRY = "The ferry stops at Skagen twice."


def record(id_, context=FERRY, text="Skagen", start=19, title="Ferry"):
    answers = {"text": [text] if text else [], "answer_start": [start] if text else []}
    return {"id": id_, "title": title, "question": f"Question {id_}?", "context": context, "answers": answers}


def nested(records):
    def article(flat):
        answers = [{"text": text, "answer_start": at} for text, at in zip(*flat["answers"].values(), strict=True)]
        entry = {"id": flat["id"], "question": flat["question"], "answers": answers}
        return {"title": flat["title"], "paragraphs": [{"context": flat["context"], "qas": [entry]}]}

    return json.dumps({"version": "v2.0", "data": [article(flat) for flat in records]})


def test_nested_flat_and_hub_forms_give_the_same_examples(write, prepare):
    records = [record("a"), record("b", text=None)]
    paths = [write(nested(records), "nested.json"), write(map(json.dumps, records), "flat.jsonl")]
    expected = [
        {"id": "a", "text": "Question a?", "text_pair": FERRY, "target": [{"text": "Skagen", "start": 19}]},
        {"id": "b", "text": "Question b?", "text_pair": FERRY, "target": []},
    ]
    for data in map(prepare, [*paths, Dataset.from_list(records)]):
        assert (data.task.kind, data.splits["train"].to_list()) == ("span", expected)
    assert [read_golds(path) for path in paths] == [(["a", "b"], [["Skagen"], []])] * 2


def test_a_table_of_plain_answers(write, prepare):
    lines = ["question,context,answer,is_impossible", f"Where?,{FERRY},Skagen,0", f"Who?,{FERRY},,1", f"Why?,{FERRY},,"]
    data = prepare(write(lines))
    assert data.splits["train"]["id"] == ["0", "1"]
    assert data.splits["train"]["target"] == [[{"text": "Skagen", "start": 19}], []]
    assert data.counts["train"]["unlabelled"] == 1


@pytest.mark.parametrize(
    ("context", "text", "given", "start"),
    [
        ("🚚🚚 Parcels leave from Dock 7 daily.", "Dock 7", 24, 22),
        ("🚚🚚🚚🚚 7 7 7", "7", 13, 9),
        ("大阪と京都と大阪", "京都", 9, 3),
        ("one cat, one dog, one cat", "cat", 20, 22),
        ("concatenate the cat", "cat", None, 16),
        (FERRY, "Oslo", 19, -1),
    ],
)
def test_a_wrong_start_is_mended(context, text, given, start):
    assert locate(text, given, context) == start


def test_an_answer_outside_its_context_never_becomes_no_answer(write, prepare):
    path = write(nested([record("moved", start=21), record("lost", text="Oslo"), record("fine")]), "data.json")
    data = prepare(path, validation_file=path)
    assert data.splits["train"]["id"] == ["moved", "fine"]
    assert data.splits["validation"]["target"][1] == [{"text": "Oslo", "start": -1}]
    counts = {"rows": 3, "labelled": 3, "answers_moved": 1, "answers_not_in_context": 1}
    assert data.counts == {"train": counts | {"used": 2, "questions_left_out": 1}, "validation": counts | {"used": 3}}


def ports(title):
    return [
        record(f"{n}-{copy}", f"Ferry {n} stops at Port{n}x.", f"Port{n}x", 17, title(n))
        for n in range(10, 50)
        for copy in range(2)
    ]


@pytest.mark.parametrize(("title", "size"), [(lambda n: f"Article {n // 4}", 4), (lambda n: "Only one", 1)])
def test_articles_or_else_contexts_stay_on_one_side(write, prepare, title, size):
    data = prepare(write(nested(ports(title)), "data.json"), validation_fraction=0.2)
    groups = {name: {int(id_[:2]) // size for id_ in split["id"]} for name, split in data.splits.items()}
    assert 12 <= len(data.splits["validation"]) <= 20
    assert not groups["train"] & groups["validation"]


def test_made_questions_have_a_context_of_their_split_without_the_answer(write, prepare):
    data = prepare(write(nested(ports(str)), "data.json"), validation_fraction=0.2, make_unanswerable=0.25)
    for name, split in data.splits.items():
        own = {row["text_pair"] for row in split if row["target"]}
        made = [row for row in split if not row["target"]]
        assert len(made) == data.counts[name]["made_unanswerable"] == data.counts[name]["rows"] / 4
        assert all(row["text_pair"] in own and f"Port{row['id'][:2]}x" not in row["text_pair"] for row in made)
        assert len(set(split["id"])) == len(split)


def test_questions_without_answers_can_be_predicted_but_not_scored(write, prepare):
    path = write(['{"question": "Where?", "context": "Here."}'], "test.jsonl")
    assert prepare(test_file=path).splits["test"].to_list() == [
        {"id": "0", "text": "Where?", "text_pair": "Here.", "target": None}
    ]
    with pytest.raises(UsageError, match="has no answers"):
        read_golds(path)


def test_broken_answers_get_a_message(write, prepare):
    with pytest.raises(UsageError, match="article 1 lacks the key 'context'"):
        prepare(write('{"data": [{"paragraphs": [{"qas": [{"question": "Q"}]}]}]}', "data.json"))
    with pytest.raises(UsageError, match=r"line 2: the answers .* are in no known form"):
        prepare(write(["question,context,answers", "Where?,Here.,{'text': array(['Here'])}"]))


def test_reading_gold_answers_needs_neither_torch_nor_datasets():
    check = "import sys, hf_unify.tasks.span.answers; sys.exit(bool({'torch', 'datasets'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_repeated_ids_are_counted(write, prepare):
    assert prepare(write(nested([record("a"), record("a")]), "data.json")).counts["train"]["repeated_ids"] == 1
