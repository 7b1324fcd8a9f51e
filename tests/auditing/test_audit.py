"""`hf-unify audit` finds labels that were changed, in each kind that it covers."""

import csv
import json
import random

import pytest

from hf_unify.auditing import audit
from tests import tiny
from tests.kinds.samples import tagged_rows

CHANGED = (7, 100, 233)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def with_wrong_labels(count=300):
    rows = tiny.sentence_rows(count)
    for number in CHANGED:
        row, other = rows[number], rows[number + 1]["topic"]
        row |= {"tags": row["tags"].replace(row["topic"], other), "topic": other, "mood": 1 - row["mood"]}
        row["match"] = 5 if row["match"] < 2.5 else -3
    return rows


@pytest.fixture
def suspects(cli, sentence_encoder, tmp_path):
    """Audits a file, and gives the suspects and the log."""

    def run(file, *flags):
        result = cli("audit", "--model_name_or_path", sentence_encoder, "--train_file", file, *flags)
        assert result.status == 0, result.err
        return [json.loads(line) for line in result.out.splitlines()], result.err

    return run


def test_each_sentence_kind_lists_the_changed_rows_first_and_a_span_task_is_skipped(cli, write_config, tmp_path):
    rows, truths = with_wrong_labels(), tiny.sentence_rows(300)
    tiny.write_csv(tmp_path / "noisy.csv", rows)
    flags = [f"--tasks.{task.name}.train_file={tmp_path / 'noisy.csv'}" for task in tiny.sentence_tasks()]
    flags += ["--tasks.match.range", -3, 5]
    result = cli("audit", write_config(tmp_path), *flags, "--output", tmp_path / "suspects.csv")
    assert result.status == 0 and "Task 'where' is skipped: a span task" in result.err and not result.out
    found = read_csv(tmp_path / "suspects.csv")
    assert (scores := [float(row["score"]) for row in found]) == sorted(scores, reverse=True)
    for task in ("topic", "mood", "tags", "match"):
        top = sorted([row for row in found if row["task"] == task][:3], key=lambda row: int(row["line"]))
        for suspect, number in zip(top, CHANGED, strict=True):
            place = [suspect[key] for key in ("file", "line", "id", "text")]
            assert place == ["noisy.csv", str(number + 2), rows[number]["id"], rows[number]["text"]], task
            if task == "match":
                assert float(suspect["label"]) == rows[number][task] and suspect["text_pair"] == rows[number]["other"]
                assert float(suspect["likelier_label"]) == pytest.approx(truths[number][task], abs=1.5)
            else:
                given, true = (str(row[number][task]).replace("|", ", ") for row in (rows, truths))
                assert suspect["label"] == given and {*true.split(", ")} <= {*suspect["likelier_label"].split(", ")}
    assert not (tmp_path / "out").exists()


def test_a_tagged_row_shows_the_entities_that_differ(suspects, tmp_path):
    rows = tagged_rows(200)
    place = rows[50]["tags"].index("B-place")
    rows[50]["tags"][place] = "O"
    sentences = ["".join(f"{word}\t{tag}\n" for word, tag in zip(*row.values(), strict=True)) for row in rows]
    (tmp_path / "train.conll").write_text("\n".join(sentences))
    for flags in ([], ["--max_seq_length", 10]):
        first = suspects(tmp_path / "train.conll", *flags)[0][0]
        assert first["line"] == 1 + sum(len(row["tags"]) + 1 for row in rows[:50])
        assert (first["label"], first["likelier_label"]) == ("", f"place: {rows[50]['tokens'][place]}")


def test_lines_are_those_of_each_file_and_text_stays_text(suspects, tmp_path):
    rows = with_wrong_labels()
    rows[0]["text"] += "\nand\nso"
    rows[1]["topic"] = ""
    rows[7]["text"] = f"={rows[7]['text']} 大阪"
    files = [
        tiny.write_csv(tmp_path / name, part, ["text", "topic"])
        for name, part in (("a.csv", rows[:200]), ("b.csv", rows[200:]))
    ]
    suspects(*files, "--validation_fraction", 0.5, "--output", tmp_path / "suspects.csv")
    top = {(row["file"], row["line"]): row["text"] for row in read_csv(tmp_path / "suspects.csv")[:3]}
    assert top.keys() == {("a.csv", "11"), ("a.csv", "104"), ("b.csv", "35")}
    assert top["a.csv", "11"] == f"'{rows[7]['text']}"


def test_rows_beyond_the_sample_are_judged_too(suspects, tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "_MOST_UNITS", 400)
    found, _ = suspects(
        tiny.write_csv(tmp_path / "train.csv", with_wrong_labels(1200), ["text", "topic"]), "--folds", 3
    )
    assert {row["line"] - 2 for row in found[:3]} == {*CHANGED}


def test_neither_copies_nor_a_group_vouch_for_a_label(suspects, tmp_path):
    rows = [row | {"author": row["id"]} for row in tiny.sentence_rows(150)]
    copies = [{"text": "soup bread cheese", "topic": "sport", "author": "x"}] * 12
    found, _ = suspects(tiny.write_csv(tmp_path / "copies.csv", rows + copies, ["text", "topic"]))
    assert sum(row["line"] > 151 for row in found) == 12
    group = [row | {"text": f"{row['text']} {word}"} for row, word in zip(copies, tiny.FILLER, strict=False)]
    file = tiny.write_csv(tmp_path / "group.csv", rows + group, ["text", "topic", "author"])
    found, _ = suspects(file, "--group_column", "author", "--text_columns", "text", "--label_column", "topic")
    assert sum(row["line"] > 151 for row in found) == len(group)


def test_a_clean_file_gives_a_header_and_a_lone_label_is_named_instead_of_listed(suspects, tmp_path):
    rows = [{"text": f"{word} {topic}", "label": topic} for topic in tiny.TOPICS for word in tiny.FILLER]
    file = tiny.write_csv(tmp_path / "train.csv", [*rows, {"text": "where is Oslo", "label": "place"}])
    _, log = suspects(file, "--output", tmp_path / "suspects.csv")
    assert (tmp_path / "suspects.csv").read_text().split() == [",".join(audit.COLUMNS)]
    assert "too few rows have 'place'" in log and "blind guess" not in log


def test_it_warns_where_it_cannot_judge(suspects, trained, data_folder, tmp_path):
    draw = random.Random(0)
    rows = [{"text": row["text"], "label": draw.choice("ab")} for row in tiny.sentence_rows(200)]
    found, log = suspects(tiny.write_csv(tmp_path / "random.csv", rows))
    assert "blind guess" in log and all(row["score"] < 0.5 for row in found)
    flags = ["--model_name_or_path", trained("shared"), "--text_columns", "text", "--label_column", "topic"]
    assert "was trained on 96 of these rows" in suspects(data_folder / "train.csv", *flags, "--fresh_heads")[1]


def test_mistakes_are_refused_and_nothing_is_lost(cli, sentence_encoder, data_folder, tmp_path):
    file = tiny.write_csv(tmp_path / "train.csv", tiny.sentence_rows(6), ["text", "topic"])
    same = tiny.write_csv(tmp_path / "same.csv", [{"text": "soup", "label": "ab"[n % 2]} for n in range(20)])
    (output := tmp_path / "suspects.csv").write_text("earlier")
    for flags, cause in [
        (["--train_file", file, "--output", file], "would replace the data"),
        (["--train_file", file, "--output"], "takes one file"),
        (["--train_file", file, "--output", tmp_path / "suspects.txt"], "End it in"),
        (["--train_file", file, "--output", output], "fewer than 10"),
        (["--train_file", same, "--output", output], "the same text"),
        (["--train_file", data_folder / "train.jsonl", "--kind", "span"], "nothing to audit"),
        (["--validation_file", file], "give it as train_file"),
    ]:
        result = cli("audit", "--model_name_or_path", sentence_encoder, *flags)
        assert result.status == 2 and cause in result.err
    assert output.read_text() == "earlier" and len(read_csv(file)) == 6
