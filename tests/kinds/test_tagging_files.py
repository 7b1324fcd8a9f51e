"""The same entities, in every form that a tagging file has."""

import json

import pytest
from datasets import ClassLabel, Dataset, Features, List, Value

from hf_unify import Source, Task, UsageError
from hf_unify.tasks.prepare import prepare_tasks

WORDS = [["Anna", "Berg", "saw", "Oslo", "."], ["#", "it", "rained"], ["in", "New", "York", "City", "today"]]
TEXTS = [" ".join(words) for words in WORDS]
SPANS = [[(0, 9, "PER"), (14, 18, "LOC")], [], [(3, 16, "LOC")]]
SCHEMES = {
    "BIO": ["B-PER I-PER O B-LOC O", "O O O", "O B-LOC I-LOC I-LOC O"],
    "IO": ["I-PER I-PER O I-LOC O", "O O O", "O I-LOC I-LOC I-LOC O"],
    "bare": ["PER PER O LOC O", "O O O", "O LOC LOC LOC O"],
    "BIOES": ["B-PER E-PER O S-LOC O", "O O O", "O B-LOC I-LOC E-LOC O"],
    "BILOU": ["B-PER L-PER O U-LOC O", "O O O", "O B-LOC I-LOC L-LOC O"],
    "typed": ["b-PER I_PER o B-LOC O", "O O O", "O B-LOC I-loc I-LOC O"],
}
TAGS = [row.split() for row in SCHEMES["BIO"]]
NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
NUMBERS = [[NAMES.index(tag) for tag in row] for row in TAGS]


def read(data, **keys):
    return prepare_tasks([(Task("label", **keys), Source(data, validation_fraction=0))], 0)[0]


def entities(prepared):
    assert (prepared.task.kind, list(prepared.splits["train"]["text"])) == ("tagging", TEXTS)
    return [[tuple(span.values()) for span in row] for row in prepared.splits["train"]["target"]]


def conll(form="{word}\t{tag}", scheme="BIO", before="", gap="\n"):
    return gap.join(
        before
        + "".join(
            form.format(n=n, word=word, tag=tag) + "\n"
            for n, (word, tag) in enumerate(zip(words, tags.split(), strict=True), 1)
        )
        for words, tags in zip(WORDS, SCHEMES[scheme], strict=True)
    )


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def by_text(row):
    return [row(text, spans) for text, spans in zip(TEXTS, SPANS, strict=True)]


def studio(text, spans):
    return [{"start": start, "end": end, "text": text[start:end], "labels": [label]} for start, end, label in spans]


def named(spans, keys=("start", "end", "label")):
    return [dict(zip(keys, span, strict=True)) for span in spans]


FILES = {
    **{f"{scheme}.conll": conll(scheme=scheme) for scheme in SCHEMES},
    "bare.txt": conll(scheme="bare"),
    "spaces.txt": conll("{word}  {tag} ", gap="\n\n"),
    "windows.tsv": ("\ufefftoken\ttag\n" + conll(gap="\t\n")).replace("\n", "\r\n"),
    "tag_first.bio": conll("{tag}\t{word}"),
    "eng.train": "-DOCSTART- -X- -X- O\n\n" + conll("{word} NN B-NP {tag}"),
    "numbered.iob2": conll("{n}\t{word}\t{tag}\tO\t-", before="# sent_id = 1\n# text = O\n"),
    "lists.jsonl": lines(
        {"tokens": w, "pos_tags": ["N"] * len(w), "ner_tags": t} for w, t in zip(WORDS, TAGS, strict=True)
    ),
    "printed.csv": "Tokens;Tags\n" + "".join(f"{w};{t}\n" for w, t in zip(WORDS, TAGS, strict=True)),
    "spaced.csv": "text,labels\n" + "".join(f"{w},{t}\n" for w, t in zip(TEXTS, SCHEMES["BIO"], strict=True)),
    "doccano.jsonl": lines(by_text(lambda text, spans: {"text": text, "label": spans, "Comments": []})),
    "doccano_relations.jsonl": lines(
        by_text(
            lambda text, spans: {
                "text": text,
                "entities": named(spans, ("start_offset", "end_offset", "label")),
                "relations": [],
            }
        )
    ),
    "studio_min.json": json.dumps(
        by_text(lambda text, spans: {"text": text, "annotator": 1} | ({"label": studio(text, spans)} if spans else {}))
    ),
    "studio.json": json.dumps(
        [
            *by_text(
                lambda text, spans: {
                    "data": {"text": text},
                    "annotations": [
                        {"result": [{"from_name": "ner", "value": value} for value in studio(text, spans)]}
                    ],
                }
            ),
            {"data": {"text": "unseen"}, "annotations": []},
        ]
    ),
    "prodigy.jsonl": lines(
        [
            *by_text(
                lambda text, spans: (
                    {
                        "text": text,
                        "tokens": [{"text": "a", "start": 0, "end": 1}],
                        "_input_hash": 1,
                        "answer": "accept",
                    }
                    | ({"spans": named(spans)} if spans else {})
                )
            ),
            {"text": "wrong", "spans": named([(0, 5, "PER")]), "_input_hash": 1, "answer": "reject"},
        ]
    ),
    "spacy_docs.jsonl": lines(by_text(lambda text, spans: {"text": text, "ents": named(spans)})),
    "spacy_pairs.json": json.dumps(by_text(lambda text, spans: [text, {"entities": spans}])),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_entities(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name].encode())
    prepared = read(tmp_path / name)
    assert entities(prepared) == SPANS
    assert prepared.task.labels == ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]


def test_numbered_tags_take_their_names_from_the_data_set_or_the_task():
    columns = {"tokens": WORDS, "ner_tags": NUMBERS}
    features = Features({"tokens": List(Value("string")), "ner_tags": List(ClassLabel(names=NAMES))})
    with_names, bare = Dataset.from_dict(columns, features), Dataset.from_dict(columns)
    for prepared in (read(with_names), read(bare, labels=NAMES), read(bare, labels=dict(enumerate(NAMES)))):
        assert (entities(prepared), prepared.task.labels) == (SPANS, NAMES)
    with pytest.raises(UsageError, match=r"are numbers.*Set labels"):
        read(bare)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.jsonl",
            lines({"tokens": w, "tags": t} for w, t in zip(WORDS, [TAGS[0], ["O"], TAGS[2]], strict=True)),
            "line 2: There are 3 words and 1 tags",
        ),
        (
            "a.jsonl",
            lines({"tokens": w, "tags": t} for w, t in zip(WORDS, [TAGS[0], [], TAGS[2]], strict=True)),
            "line 2.* 3 words and no tags",
        ),
        ("a.conll", conll().replace("saw\tO", "saw"), "line 3 has 1 columns"),
        (
            "a.jsonl",
            lines([{"text": "Oslo", "spans": [[0, 4, "LOC"]]}, {"text": "Oslo", "spans": [[2, 9, "LOC"]]}]),
            "line 2: The LOC span",
        ),
        ("a.conll", "it\tO\nrained\tO\n", "types of entity, but has 0"),
    ],
)
def test_a_fault_stops_the_run_with_its_line(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name, kind="tagging")


def test_spans_that_overlap_cut_a_word_or_are_misplaced_are_counted(tmp_path):
    rows = [
        {"text": "New York City", "spans": [[0, 13, "LOC"], [0, 8, "LOC"]]},
        {"text": "a Parisian cafe", "spans": [[2, 7, "LOC"]]},
        # JavaScript counts an emoji as two.
        {"text": "🚚🚚 to Oslo now", "spans": [{"start": 8, "end": 12, "text": "Oslo", "labels": ["LOC"]}]},
    ]
    (tmp_path / "a.jsonl").write_text(lines(rows))
    prepared = read(tmp_path / "a.jsonl")
    assert [prepared.counts["train"][key] for key in ("spans_overlapping", "spans_in_a_word", "spans_moved")] == [
        1,
        1,
        1,
    ]
    assert "inside a word, which are trained on as the whole word: 1 (the first is line 2)" in " ".join(prepared.notes)
    assert prepared.splits["train"]["target"][2] == [{"start": 6, "end": 10, "label": "LOC"}]


def test_a_label_beside_the_tags_is_a_task_on_the_same_words(tmp_path):
    rows = [{"tokens": w, "tags": t, "intent": i} for w, t, i in zip(WORDS, TAGS, "aba", strict=True)]
    (tmp_path / "a.jsonl").write_text(lines(rows))
    prepared = read(tmp_path / "a.jsonl", label_column="intent")
    assert (prepared.task.kind, list(prepared.splits["train"]["text"])) == ("classification", TEXTS)
    assert entities(read(tmp_path / "a.jsonl")) == SPANS


def test_a_table_of_words_and_labels_is_no_conll_file(tmp_path):
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"w{n}\t{'OBIE'[n % 4]}\n" for n in range(40)))
    assert read(tmp_path / "a.tsv").task.labels == ["B", "E", "I", "O"]


@pytest.mark.parametrize(
    ("name", "content", "text", "found"),
    [
        ("a.conll", "we\tO\n" * 12 + "#Oslo\tLOC\n", "we " * 12 + "#Oslo", [("#Oslo", "LOC")]),
        ("a.txt", "EU NNP B-NP ORG\nsays VBZ B-VP O\nno DT B-NP O\n\n", "EU says no", [("EU", "ORG")]),
        (
            "a.conllu",
            "1-2\tIt's" + "\t_" * 8 + "\n1\tIt\tit\tPRON" + "\t_" * 6 + "\n2\t's\tbe\tAUX" + "\t_" * 6,
            "It 's",
            [("It", "PRON"), ("'s", "AUX")],
        ),
        ("a.conll", "9 O\n年 O\n在 O\nI B-ORG\nB I-ORG\nM I-ORG\n", "9年在IBM", [("IBM", "ORG")]),
        ("a.conll", "서\tB-LOC\n울\tI-LOC\n에\tO\n \tO\n가\tO\n", "서울에 가", [("서울", "LOC")]),
        ("a.conll", "my O\na@b e-mail\n", "my a@b", [("a@b", "e-mail")]),
        ("a.jsonl", lines([{"tokens": ["to", "Oslo"], "tags": ["O", "B-LOC"]}]), "to Oslo", [("Oslo", "LOC")]),
    ],
)
def test_unusual_files_keep_their_words_and_entities(tmp_path, name, content, text, found):
    (tmp_path / name).write_text(content, encoding="utf-8")
    [row] = read(tmp_path / name).splits["train"]
    assert (row["text"], [(text[span["start"] : span["end"]], span["label"]) for span in row["target"]]) == (
        text,
        found,
    )


def test_listed_types_and_a_class_column_beside_spans(tmp_path):
    rows = [{"text": f"a@b {n}", "intent": "xy"[n % 2], "entities": [[0, 3, "e-mail"]]} for n in range(4)]
    (tmp_path / "a.jsonl").write_text(lines(rows))
    assert read(tmp_path / "a.jsonl").task.labels == ["x", "y"]
    tags = read(tmp_path / "a.jsonl", kind="tagging", labels=["e-mail", "name"]).task.labels
    assert tags == ["B-e-mail", "B-name", "O", "I-e-mail", "I-name"]
