import csv
import gzip
import io
import json
import random

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset

from hf_unify.data.readers.files import MAX_CELL_LENGTH
from hf_unify.data.readers.stream import stream_rows
from hf_unify.data.source import Source
from hf_unify.data.tally import Tally
from hf_unify.modeling.errors import UsageError

WORDS = [
    "late",
    "NA",
    "null",
    "0042",
    "café",
    "大阪",
    "🚚",
    "a,b",
    "c;d",
    '"',
    '"quoted"',
    "it's",
    "\\",
    "1,5",
    "[SEP]",
]


def read(path, tally=None, **options):
    return pa.concat_tables(stream_rows(path, Source(**options), batch_size=7, tally=tally)).to_pylist()


def random_rows(seed, breaks=("\n", "\t", "\r\n")):
    rng = random.Random(seed)
    # Half of the tables have no well-known column name to lean on.
    names = ["id", "text", "label"] if seed % 2 else ["alpha", "beta", "gamma"]

    def text():
        return "".join(word + rng.choice([" "] * 6 + list(breaks)) for word in rng.choices(WORDS, k=rng.randint(1, 6)))

    cells = [(str(row), text() + "end", rng.choice("abc")) for row in range(rng.randint(1, 30))]
    order = rng.sample(range(3), 3)
    return [{names[at]: row[at] for at in order} for row in cells]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue().encode()


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(cells)
    book.save(file)
    return file.getvalue()


def as_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


FORMS = {
    "comma.csv": as_csv,
    "semicolon.csv": lambda rows: b"\xef\xbb\xbf" + as_csv(rows, delimiter=";"),
    "tab.csv": lambda rows: as_csv(rows, delimiter="\t"),
    "all_quoted.tsv": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "comma.csv.gz": lambda rows: gzip.compress(as_csv(rows)),
    "lines.jsonl": as_lines,
    "lines.json": as_lines,
    "lines.jsonl.gz": lambda rows: gzip.compress(as_lines(rows)),
    "lines.jsonl.zst": lambda rows: pa.compress(as_lines(rows), "zstd", asbytes=True),
    "list.json": lambda rows: json.dumps(rows, indent=1).encode(),
    "wrapped.json": lambda rows: json.dumps({"version": 1, "data": rows}).encode(),
    "pandas.json": lambda rows: pd.DataFrame(rows).to_json().encode(),
    "columns.json": lambda rows: json.dumps(pa.Table.from_pylist(rows).to_pydict()).encode(),
    "table.parquet": as_parquet,
    "book.xlsx": as_workbook,
}


@pytest.mark.parametrize("name", FORMS)
def test_random_tables_read_back_equal(name, tmp_path):
    is_workbook = name.endswith("xlsx")
    for seed in range(6 if is_workbook else 60):
        # XML turns \r\n into \n.
        rows = random_rows(seed, ("\n", "\t")) if is_workbook else random_rows(seed)
        (tmp_path / name).write_bytes(FORMS[name](rows))
        assert read(tmp_path / name) == rows, seed


def test_random_tsv_with_bare_quotes_reads_back_equal(write):
    for seed in range(100):
        rows = random_rows(seed, breaks=())
        assert read(write(["\t".join(rows[0]), *("\t".join(row.values()) for row in rows)])) == rows, seed


def test_objects_and_saved_folders_read_back_equal(tmp_path):
    rows = random_rows(1)
    Dataset.from_list(rows).save_to_disk(tmp_path / "saved")
    assert read(tmp_path / "saved") == read(pd.DataFrame(rows)) == rows
    assert read(Dataset.from_list(rows).select([2, 0])) == [rows[2], rows[0]]


def test_dataframe_with_mixed_and_categorical_columns():
    frame = pd.DataFrame({"text": ["a", 7, None], "label": pd.Categorical(["x", None, "y"])})
    assert read(frame) == [{"text": "a", "label": "x"}, {"text": "7", "label": None}, {"text": None, "label": "y"}]


def test_texts_that_look_like_gaps_or_numbers_stay_texts(write, prepare):
    data = prepare(write(["text,label", "NA,a", "null,b", "None,a", "0042,b"]))
    assert data.splits["train"]["text"] == ["NA", "null", "None", "0042"]


@pytest.mark.parametrize("third", ["plain", 'a screen of 12"'])
def test_an_unclosed_quote_merges_no_rows(write, third):
    rows = read(write(["text\tlabel", "first\ta", '"opens and never closes\tb', f"{third}\ta", "last\tb"]))
    assert [row["text"] for row in rows] == ["first", '"opens and never closes', third, "last"]


@pytest.mark.parametrize(
    ("content", "counts"),
    [
        ("\ufefftext,label\r\none,a\r\ntwo,b\r\n", {}),
        ("text,label\rone,a\rtwo,b", {}),
        (" text , label \none,a\ntwo,b\n", {}),
        ("text, label\none, a\ntwo, b\n", {}),
        ("text,label,,\none,a,,\ntwo,b,,\n", {}),
        ("text,label\n\none,a\n,\ntwo,b\n\n", {"empty_rows": 3}),
        ("Tickets of March\n\ntext,label\none,a\ntwo,b\n", {"title_rows": 1}),
        ("Tickets, March 2024\ntext;label\none;a\ntwo;b\n", {"title_rows": 1}),
        ("sep=;\ntext;label\none;a\ntwo;b\n", {"title_rows": 1}),
        ("text,label\none,a\ntext,label\ntwo,b\n", {"repeated_headers": 1}),
    ],
)
def test_files_as_people_save_them(write, content, counts):
    tally = Tally()
    assert read(write(content), tally) == [{"text": "one", "label": "a"}, {"text": "two", "label": "b"}]
    assert tally.counts == counts


def test_one_column_keeps_its_commas_and_empty_texts(write):
    rows = read(write(["text", "Hello, world", "", "Well, well", '""', ""]))
    assert [row["text"] for row in rows] == ["Hello, world", "", "Well, well", ""]


def test_a_txt_file_is_a_text_a_line(write):
    lines = ['"Hello", she said', "Well, well", "Yes, please", "No"]
    assert [row["text"] for row in read(write(lines, "texts.txt"))] == lines


def test_column_names_yield_to_a_header_that_spells_them(write):
    expected = [{"text": "one", "label": "text"}]
    assert read(write(["one,text"]), column_names=["text", "label"]) == expected
    assert read(write(["Text,Label", "one,text"]), column_names=["text", "label"])[0] == {
        "Text": "one",
        "Label": "text",
    }


def test_json_fields_may_come_late_or_change_type(write):
    lines = [json.dumps({"text": "x", "label": 1})] * 20 + ['{"text": "cut \\ud83d", "label": "b", "id": 5}']
    rows = read(write(lines, "data.jsonl"))
    assert rows[0] == {"text": "x", "label": "1", "id": None}
    assert rows[-1] == {"text": "cut \ufffd", "label": "b", "id": 5}


def test_another_encoding_needs_the_option(write):
    path = write(["text,label", *["plain,a"] * 3000, "café,b"], encoding="cp1252")
    with pytest.raises(UsageError, match=r"line 3002 is not UTF-8.*encoding"):
        read(path)
    assert read(path, encoding="cp1252")[-1]["text"] == "café"


def test_several_sheets_need_the_option(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for title in ("March", "April"):
        sheet = book.create_sheet(title)
        for cells in (["Tickets"], [], ["text", "score", "urgent"], [title, 0.1 + 0.2, True]):
            sheet.append(cells)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(UsageError, match=r"'March', 'April'. Set sheet"):
        read(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx", sheet="april") == [{"text": "April", "score": "0.3", "urgent": "TRUE"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\n"one\nmore",a\ntwo, too,b\n', "line 4 has 3 cells, but there are 2 columns"),
        ("a.csv", 'text,label\n"a, b",a\n"open,b\nlast,a\n', "line 3 opens a quote.*quoting: none"),
        ("a.csv", f"text,label\nok,a\n{'x' * (MAX_CELL_LENGTH + 1)},b\n", "line 3 has a cell of over"),
        ("a.jsonl", f'{{"text": "a"}}\n{{"text": "{"x" * (MAX_CELL_LENGTH + 1)}"}}', "line 2 has a cell of over"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b",\n', "line 3 is not valid JSON"),
        ("a.json", "[[1, 2]]", "record 1 is not an object"),
        ("a.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "holds the lists 'train', 'test'"),
        ("a.csv", "", "is empty"),
        ("a.parquet", "not parquet", "not a whole Parquet file"),
        ("a.xlsx", "PK\x03\x04 cut short", "not a whole .xlsx"),
    ],
    ids=range(10),
)
def test_a_broken_file_gets_one_message(write, name, content, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        read(write(content, name))


@pytest.mark.parametrize("name", ["comma.csv.gz", "lines.jsonl.zst"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-20], lambda data: data[:2] + b"?" + data[3:]], ids=["cut", "header"]
)
def test_a_damaged_compressed_file_gets_a_message(tmp_path, name, damage):
    (tmp_path / name).write_bytes(damage(FORMS[name](random_rows(1))))
    with pytest.raises(UsageError, match="cannot be read"):
        read(tmp_path / name)


def test_a_missing_file_gets_the_nearest_name(write):
    with pytest.raises(UsageError, match=r"does not exist. Did you mean 'train.csv'"):
        read(write("text\na", "train.csv").with_name("trian.csv"))


def test_a_short_row_does_not_excuse_merged_rows(write):
    rows = read(write(["text\tlabel", "no label", '"opens\ta', 'a screen of 12"\tb']))
    assert [row["label"] for row in rows] == ["", "a", "b"]
