import pyarrow as pa
import pytest

from hf_unify.data.columns import has_columns, texts_of
from hf_unify.inference.files import input_columns
from hf_unify.modeling.errors import UsageError
from hf_unify.modeling.task import Task

TEXTS = ["my parcel is late", "the card was declined", "please close my account", "where is my refund"]


def table(header, row):
    return [header, *(row.format(n=n, text=text, label="ab"[n % 2]) for n, text in enumerate(TEXTS))]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("\ufeffticket_id, body,label", "T{n},{text},{label}", (["body"], "label", "ticket_id")),
        (",Feedback,Team", "{n},{text},{label}", (["Feedback"], "Team", None)),
        ("created,note,queue", "{n} Jan 2024,{text},{label}", (["note"], "queue", None)),
        ("hypothesis,premise,label,idx", "{text},{text},{label},{n}", (["premise", "hypothesis"], "label", "idx")),
        ("text,channel,category", "{text},{label},{label}", (["text"], "category", None)),
        ("question,context,label", "{text},{text},{label}", (["question", "context"], "label", None)),
    ],
)
def test_evident_columns_are_worked_out(write, prepare, header, row, expected):
    data = prepare(write(table(header, row)))
    assert (data.task.text_columns, data.task.label_column, data.task.id_column) == expected
    assert data.splits["train"]["text"] == TEXTS
    assert repr(expected[1]) in data.notes[0]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("subject,body,label", "{text},{text},{label}", "'subject', 'body' could each be the text.*text_columns"),
        ("text,team,queue", "{text},{label},{label}", "'team', 'queue' could each be the label.*label_column"),
        ("text,label,label", "{text},{label},{label}", "more than one column called 'label'"),
        ("this is the first row,a", "{text},{label}", "no header.*column_names"),
        ("short one,a", "{text},{label}", "no header.*column_names"),
        ("id,text", "{n},{text}", "no label column"),
        ("text,label", ",{label}", "Every row .* has an empty text"),
    ],
)
def test_unclear_columns_get_a_message(write, prepare, header, row, message):
    with pytest.raises(UsageError, match=message):
        prepare(write(table(header, row)))


def test_two_texts_are_a_pair_on_request(write, prepare):
    path = write(table("claim,evidence,label", "{text},{text},{label}"))
    assert prepare(path, pair_two_texts=True).task.text_columns == ["claim", "evidence"]


def test_named_columns_ignore_case_and_spaces_and_must_exist(write, prepare):
    path = write(table("Ticket Body,Team", "{text},{label}"))
    assert prepare(path, text_columns="ticket_body", label_column="team").task.text_columns == ["Ticket Body"]
    with pytest.raises(UsageError, match=r"data.csv has no column 'Taem'.*Did you mean 'Team'.*label_column"):
        prepare(path, label_column="Taem")


def test_a_trained_task_finds_its_columns_in_another_file():
    task = Task("task", kind="binary", text_columns=["Body"], id_column="ticket")
    assert has_columns(task, ["ticket", " body"])
    assert not has_columns(task, ["message"])
    assert input_columns(task, pa.table({"ticket": [1], "title": ["a"], "body": ["b"]}), "f") == (["body"], "ticket")
    assert input_columns(task, pa.table({"id": [1], "message": ["b"]}), "f") == (["message"], "id")
    with pytest.raises(UsageError, match="reads 'a', 'b'"):
        input_columns(Task("pairs", text_columns=["a", "b"]), pa.table({"text": ["x"]}), "f")


def test_cells_as_texts():
    assert texts_of(pa.array(["a", None])) == ["a", ""]
    assert texts_of(pa.array([1.5, float("nan"), None])) == ["1.5", "", ""]
