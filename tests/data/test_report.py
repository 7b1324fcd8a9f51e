import json

from hf_unify.reporting.data_report import data_report
from hf_unify.reporting.data_report_text import format_report


def test_counts_labels_and_token_figures(labelled, prepare, tmp_path):
    data = prepare(labelled(["a", "b", "b", ""]), test_file=labelled(["", ""], "test.tsv"))
    report = data_report([data], {"task": {"train": {"truncated": 2, "mean_tokens": 6.5}}}, {"task": 1.0})
    entry = report["task"]
    assert [entry["train"][key] for key in ("rows", "labelled", "truncated")] == [4, 3, 2]
    assert entry["label_counts"] == {"a": 1, "b": 2}
    assert entry["warnings"] == ["2 of 3 training rows are cut short. Raise max_seq_length."]
    assert str(tmp_path) not in json.dumps(report)
    short, long = format_report(report, short=True), format_report(report, short=False)
    assert short.startswith("task (classification): 3 train rows (2 truncated), 2 test rows")
    assert "without a label" in short
    assert "line 5" in short
    assert ["b", "2"] in [line.split() for line in long.splitlines()]


def test_conflicts_overlap_across_tasks_and_a_drowned_task(write, prepare):
    singles = prepare(
        write(["text,label", "same,a", "Same ,b", "twice,a", "twice,a"]),
        validation_file=write(["text,label", "twice,a", "right,b", "new,b"], "dev.csv"),
        name="singles",
    )
    pairs = prepare(write(["text,text_pair,score", "left,right,0.5", "up,down,2"], "pairs.csv"), name="pairs")
    report = data_report([singles, pairs], {}, {"singles": 0.98, "pairs": 0.02})
    assert [report["singles"]["train"][key] for key in ("duplicates", "conflicting_duplicates")] == [2, 2]
    assert report["singles"]["validation"]["also_in_training"] == {"singles": 1, "pairs": 1}
    assert len(report["singles"]["warnings"]) == 3
    assert report["pairs"]["train"]["scores"] == {"min": 0.5, "mean": 1.25, "max": 2}
    assert "drown" in report["pairs"]["warnings"][0]


def test_suspect_labels(labelled, prepare):
    def warnings(cells, **keys):
        return " ".join(data_report([prepare(labelled(cells), **keys)], {}, {})["task"]["warnings"])

    assert "No training row has 'c'" in warnings("ab", labels=["a", "b", "c"])
    assert "'billing' that differ in punctuation" in warnings(["billing", "Billing.", "other"])
    assert "-1 is trained as a label" in warnings(["0", "1", "-1"])
    assert warnings(["a", "a, b"]) == ""


def test_a_span_set_that_never_abstains(write, prepare):
    data = prepare(write(["question,context,answer", "Where?,It stops at Skagen.,Skagen"]))
    entry = data_report([data], {}, {})["task"]
    assert entry["label_counts"] == {"answerable": 1, "unanswerable": 0}
    assert "never abstain" in entry["warnings"][0]
    assert "make_unanswerable" in entry["warnings"][0]
