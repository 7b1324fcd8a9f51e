import csv
import itertools
import json
import random

import numpy as np
import pytest
import torch
import transformers
from seqeval import metrics as seqeval

from hf_unify import Predictor, Task
from hf_unify.cli import train
from hf_unify.cli.config import read_run
from hf_unify.cli.main import main
from hf_unify.metrics import load_metric
from hf_unify.modeling.kinds.tagging.kind import Tagging
from hf_unify.modeling.kinds.tagging.tags import TagSet
from hf_unify.modeling.text.featurizer import Featurizer
from tests import tiny
from tests.kinds.samples import tagged_rows

TOKENIZERS = [tiny.wordpiece, tiny.byte_bpe, tiny.sentencepiece]
BIO = ["O", "B-a", "I-a", "B-b", "I-b"]
BIOES = [*BIO, "E-a", "S-a", "E-b", "S-b"]


@pytest.fixture(scope="module")
def tagger(tmp_path_factory, encoder_folder):
    """A default run on a small file. Its windows hold 30 tokens."""
    folder = tmp_path_factory.mktemp("tagger")
    flags = ["--train_file", tiny.write_jsonl(folder / "train.jsonl", tagged_rows(80)), "--output_dir", folder / "out"]
    flags += [
        "--model_name_or_path",
        encoder_folder(),
        "--learning_rate",
        3e-3,
        "--max_seq_length",
        32,
        "--bf16",
        False,
    ]
    assert main(["train", *map(str, flags)]) == 0
    return folder / "out"


def found(record):
    return [(one["label"], one["text"], one["start"], one["end"]) for one in record["prediction"]]


def test_entities_have_the_offsets_of_the_text_as_it_was_typed(tagger):
    [record] = Predictor.from_pretrained(tagger).predict(None, ["  we saw\tOSLO and the good  soup."])
    assert found(record) == [("place", "OSLO", 9, 13), ("dish", "good  soup", 22, 32)]
    assert all(0.5 < one["score"] <= 1 for one in record["prediction"])
    scores = json.loads((tagger / "eval_results.json").read_text())
    assert (scores["eval_f1"], scores["eval_dish_f1"], scores["eval_rows"], scores["eval_place_number"] > 0) == (
        1,
        1,
        16,
        True,
    )


def test_words_blank_texts_and_long_texts(tagger):
    predictor, rows = Predictor.from_pretrained(tagger), tagged_rows(60, seed=5)
    words = [word for row in rows for word in row["tokens"]]
    as_words, as_mapping, as_text, blank = predictor.predict(None, [words, {"tokens": words}, " ".join(words), " "])
    assert found(as_words) == found(as_mapping) == found(as_text) and blank == {"prediction": []}
    assert [text for label, text, *_ in found(as_text) if label == "place"] == [
        word for word in words if word in tiny.PLACES
    ]


def windows_of(make, texts, targets=None, length=64, labels=BIO):
    kind = Tagging(Task("t", "tagging", labels=labels, max_seq_length=length, label_all_tokens=True))
    return kind, kind.tokenize(Featurizer(make()), texts, None, targets)


@pytest.mark.parametrize("make", TOKENIZERS)
def test_split_words_and_typed_text_are_the_same_tokens(make):
    _, windows = windows_of(make, ["We did n't ( yet ) see Oslo , 大 阪 !", "We did n't (yet) see  Oslo, 大阪!"])
    assert windows["text_ids"][0] == windows["text_ids"][1]


@pytest.mark.parametrize("make", TOKENIZERS)
@pytest.mark.parametrize("labels", [BIO, BIOES])
@pytest.mark.parametrize("length", [4, 13, 500])
def test_true_tags_decode_to_the_true_entities_across_windows(make, labels, length):
    draw, text, spans = random.Random(length), "", []
    for _ in range(40):
        text += draw.choice([" ", "  ", ", ", "\n🚚 ("])
        piece = draw.choice(["Oslo", "the very good soup", "zebra-42", "大阪", "a" * 30])
        spans += [{"start": len(text), "end": len(text + piece), "label": draw.choice("ab")}] * (draw.random() < 0.6)
        text += piece
    kind, windows = windows_of(make, [text], [spans], length, labels)
    assert max(windows["length"]) <= length
    logits = 9.0 * torch.nn.functional.one_hot(
        torch.tensor(kind.references(windows["target"])).clamp(min=0), len(labels)
    )
    [record] = kind.records([list(kind.window_outputs(logits, windows, None, 1))], [text], None, 1)
    assert [{key: one[key] for key in spans[0]} for one in record["prediction"]] == spans


def is_valid(tags):
    """Said apart from `TagSet`, for sets that have all their scheme's tags."""
    pairs = list(itertools.pairwise(["O", *tags, "O"]))
    return all(after[0] not in "IE" or (before[0] in "BI" and before[1:] == after[1:]) for before, after in pairs)


@pytest.mark.parametrize("labels", [BIO, BIOES])
@pytest.mark.parametrize("seed", range(6))
def test_decoding_finds_the_best_valid_sequence(labels, seed):
    def is_closed(tags):
        return labels is BIO or all((a[0] in "BI") == (b[0] in "IE") for a, b in itertools.pairwise(["O", *tags, "O"]))

    scores = np.random.default_rng(seed).normal(size=(4, len(labels)))
    paths = itertools.product(range(len(labels)), repeat=4)
    valid = [path for path in paths if is_valid(tags := [labels[at] for at in path]) and is_closed(tags)]
    assert tuple(TagSet(labels).best_path(scores)) == max(valid, key=lambda path: scores[range(4), path].sum())


@pytest.mark.parametrize("labels", [BIO, BIOES, ["O", "I-a", "I-b-c"]])
@pytest.mark.parametrize("seed", range(4))
def test_the_metric_equals_seqevals(labels, seed):
    draw = random.Random(seed)
    true = [draw.choices(labels, k=draw.randint(1, 9)) for _ in range(40)]
    said = [[tag if draw.random() < 0.7 else draw.choice(labels) for tag in row] for row in true]
    ours, theirs = load_metric("seqeval"), seqeval.classification_report(true, said, output_dict=True)
    ours.add_batch(predictions=said, references=true)
    scores = ours.compute()
    for type_ in theirs.keys() - {"micro avg", "macro avg", "weighted avg"}:
        assert list(scores[type_].values()) == pytest.approx(list(theirs[type_].values()))
    assert scores["overall_f1"] == pytest.approx(seqeval.f1_score(true, said))
    assert scores["overall_accuracy"] == pytest.approx(seqeval.accuracy_score(true, said))


def grouped(entities):
    return [(one["entity_group"], one["start"], one["end"]) for one in entities]


TEXTS = ["We saw Oslo, and the zebra's good soup.", "the bad bread near Bergen today"]


@pytest.mark.parametrize("family", ["bert", "distilbert", "electra", "deberta-v2"])
def test_a_stock_checkpoint_answers_as_its_own_pipeline_does(tmp_path, family):
    folder = tiny.save_encoder(
        tmp_path, family, transformers.AutoModelForTokenClassification, id2label=dict(enumerate(BIO))
    )
    theirs = transformers.pipeline("token-classification", folder)(TEXTS, ignore_labels=[])
    for record, tokens in zip(
        Predictor.from_pretrained(folder, precision="fp32").predict(None, TEXTS), theirs, strict=True
    ):
        for word in (token for token in tokens if not token["word"].startswith("##")):
            labels = [one["label"] for one in record["prediction"] if one["start"] <= word["start"] < one["end"]]
            assert labels == word["entity"].split("-")[1:]


def test_the_stock_export_and_our_pipeline_give_the_same_entities(cli, tagger, tmp_path):
    assert cli("export", tagger, tmp_path / "stock", "--stock").status == 0
    texts = [" ".join(row["tokens"]) for row in tagged_rows(8, seed=3)]
    ours = transformers.pipeline("token-classification", tagger, trust_remote_code=True)
    theirs = transformers.pipeline("token-classification", tmp_path / "stock", aggregation_strategy="simple")
    assert list(map(grouped, ours(texts))) == list(map(grouped, theirs(texts))) and any(ours(texts))
    assert ours(texts[1]) == [pytest.approx(one, abs=1e-5) for one in ours(texts)[1]]


def test_new_types_are_added_and_old_ones_keep_their_outputs(cli, tagger, tmp_path):
    rows = [{"text": f"the ferry {n}", "spans": [[4, 9, "boat"]]} for n in range(8)]
    flags = ["--train_file", tiny.write_jsonl(tmp_path / "more.jsonl", rows), "--learning_rate", 0, "--max_steps", 1]
    assert cli("train", "--model_name_or_path", tagger, "--output_dir", tmp_path / "out", *flags).status == 0
    old, new = (Predictor.from_pretrained(folder).model for folder in (tagger, tmp_path / "out"))
    assert new.tasks["label"].labels == [*old.tasks["label"].labels, "B-boat", "I-boat"]
    assert new.heads["task_label"].output.weight[:5].equal(old.heads["task_label"].output.weight)


def test_run_ners_command_line(encoder_folder, tmp_path):
    rows = [{"tokens": row["tokens"], "ner_tags": row["tags"]} for row in tagged_rows(40)]
    file = tiny.write_jsonl(tmp_path / "rows.json", rows)
    flags = f"""--model_name_or_path {encoder_folder()} --task_name ner --train_file {file} --validation_file {file}
        --test_file {file} --text_column_name tokens --label_column_name ner_tags --label_all_tokens --pad_to_max_length
        --return_entity_level_metrics --ignore_mismatched_sizes --do_train --do_eval --do_predict --learning_rate 1e-2
        --num_train_epochs 10 --output_dir {tmp_path / "out"}"""
    train.main(flags.split(), kind="tagging")
    assert (tmp_path / "out/predictions.txt").read_text().splitlines() == [" ".join(row["ner_tags"]) for row in rows]
    scores = json.loads((tmp_path / "out/eval_results.json").read_text())
    assert [scores[f"eval_{key}"] for key in ("precision", "recall", "f1", "accuracy", "place_f1")] == [1] * 5


def test_training_goes_on_from_a_stock_head_in_its_order_of_tags(cli, tmp_path):
    theirs, ours = ["B-dish", "I-place", "O", "I-dish", "B-place"], ["O", "B-place", "I-place", "B-dish", "I-dish"]
    auto_class = transformers.AutoModelForTokenClassification
    stock = tiny.save_encoder(tmp_path / "stock", "bert", auto_class, id2label=dict(enumerate(theirs)))
    rows = [row | {"tags": list(map(ours.index, row["tags"]))} for row in tagged_rows(60)]
    flags = [
        "--train_file",
        tiny.write_jsonl(tmp_path / "rows.jsonl", rows),
        "--labels",
        ",".join(ours),
        "--learning_rate",
        3e-3,
    ]
    result = cli("train", "--model_name_or_path", stock, *flags, "--output_dir", tmp_path / "out")
    assert "starts from the checkpoint's trained head" in result.err
    predictor = Predictor.from_pretrained(tmp_path / "out")
    assert predictor.tasks["label"].labels == theirs
    assert found(predictor.predict(None, {"tokens": ["we", "saw", "Oslo", "."]})[0]) == [("place", "Oslo", 7, 11)]


def test_a_model_of_words_reads_other_files_by_their_text_and_guesses_no_numbers(cli, tagger, tmp_path):
    text, spans = "we saw (Oslo) today.", [{"start": 8, "end": 12, "label": "place"}]
    both = [
        {"text": text, "tokens": ["we", "saw", "(", "Oslo"], "tags": ["O", "O", "O", "B-place"]},
        {"text": "we saw", "tokens": ["we"], "tags": ["O"]},
    ]
    assert (
        cli("predict", tagger, tiny.write_jsonl(tmp_path / "both.jsonl", both), "--output", tmp_path / "a.csv").status
        == 0
    )
    first, second = (
        json.loads(row["prediction"]) for row in csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    )
    assert ([(one["start"], one["end"]) for one in first if one["label"] == "place"], second) == ([(8, 12)], [])
    prodigy = [{"text": text, "tokens": [{"text": "we"}], "spans": spans, "answer": "accept", "_input_hash": 1}] * 2
    assert json.loads(cli("evaluate", tagger, tiny.write_jsonl(tmp_path / "p.jsonl", prodigy)).out)["place_recall"] == 1
    numbered = tiny.write_jsonl(tmp_path / "n.jsonl", [{"tokens": ["we", "Oslo"], "tags": [0, 1]}] * 2)
    for command in (
        ["evaluate", tagger],
        ["train", "--model_name_or_path", tagger, "--output_dir", tmp_path / "b", "--train_file"],
    ):
        assert "are numbers, and nothing names" in cli(*command, numbered).err
    files = [
        "--train_file",
        tagger.with_name("train.jsonl"),
        "--test_file",
        tiny.write_csv(tmp_path / "t.csv", [{"text": text}]),
    ]
    assert cli("check", "--model_name_or_path", tagger, *files).status == 0


def test_an_export_whose_tokenizer_reads_spaces_says_so(cli, encoder_folder, tagger, tmp_path):
    flags = ["--train_file", tagger.with_name("train.jsonl"), "--max_steps", 1, "--output_dir", tmp_path / "a"]
    assert cli("train", "--model_name_or_path", encoder_folder("roberta"), *flags).status == 0
    assert "reads spaces" in cli("export", tmp_path / "a", tmp_path / "b", "--stock").out
    assert "reads spaces" not in cli("export", tagger, tmp_path / "c", "--stock").out


@pytest.mark.parametrize(("all_tokens", "expected"), [(True, [1, 2, 2, 0, 0]), (False, [1, -100, -100, 0, -100])])
def test_a_words_further_tokens_go_on_with_its_entity_or_have_no_tag(all_tokens, expected):
    kind = Tagging(Task("t", "tagging", labels=BIO, label_all_tokens=all_tokens))
    windows = kind.tokenize(Featurizer(tiny.wordpiece()), ["xyz qq"], None, [[{"start": 0, "end": 2, "label": "a"}]])
    assert windows["target"] == [[-100, *expected, -100]]


def test_run_ners_task_name_means_the_same_beside_the_kind(tmp_path):
    flags = ["--kind", "tagging", "--task_name", "pos", "--train_file", "rows.json", "--output_dir", str(tmp_path)]
    [(task, _)] = read_run(flags).tasks
    assert task.label_column == "pos_tags"
