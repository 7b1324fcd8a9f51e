"""Tiny random encoders, tokenizers and data, built without a network."""

import csv
import json
import random
import string
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedTokenizerFast

from hf_unify import Task

PACKED_FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "electra", "albert", "modernbert")
# To attention itself. DeBERTa's leaner layers have their own way round the padding.
PADDED_FAMILIES = ("mpnet", "deberta-v2")
DEBERTA_V3 = {
    "relative_attention": True,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "position_buckets": 16,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}

TOPICS = {
    "food": ["soup", "bread", "cheese"],
    "sport": ["goal", "match", "team"],
    "travel": ["ferry", "train", "hotel"],
}
FILLER = ["the", "a", "was", "is", "very", "today", "near", "and", "we", "saw"]
MOODS = {"good": 1, "bad": 0}
PLACES = ["Skagen", "Oslo", "Bergen", "Malmo"]
_WORDS = [
    *(word for topic, words in TOPICS.items() for word in (topic, *words)),
    *FILLER,
    *MOODS,
    *map(str.lower, PLACES),
    *("where", "does", "stop", "stops", "at", "twice", "it", "about", "what", "score", "same", "label"),
]
_CHARACTERS = [*string.ascii_lowercase, *string.digits, *string.punctuation, *"大阪北京学東は日本のにあるですかどこ。"]


def _wrap(backend, first, last, pad, unknown, types):
    special = [(token, backend.token_to_id(token)) for token in (first, last)]
    pair = f"{first} $A {last} $B:1 {last}:1" if types else f"{first} $A {last} {last} $B {last}"
    backend.post_processor = processors.TemplateProcessing(f"{first} $A {last}", pair, special)
    names = ["input_ids", *(["token_type_ids"] if types else []), "attention_mask"]
    tokens = {"cls_token": first, "sep_token": last, "pad_token": pad, "unk_token": unknown}
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names, **tokens)


def wordpiece():
    tokens = dict.fromkeys(
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *_WORDS, *_CHARACTERS, *(f"##{c}" for c in _CHARACTERS)]
    )
    backend = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = (
        normalizers.BertNormalizer(strip_accents=False),
        pre_tokenizers.BertPreTokenizer(),
    )
    return _wrap(backend, "[CLS]", "[SEP]", "[PAD]", "[UNK]", types=True)


def byte_bpe():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "<pad>", "</s>", "<unk>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([" " + " ".join(_WORDS + PLACES)], trainer)
    return _wrap(backend, "<s>", "</s>", "<pad>", "<unk>", types=False)


def sentencepiece():
    pieces = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    pieces += [(f"▁{word}", -1.0) for word in dict.fromkeys(_WORDS + PLACES)]
    pieces += [(piece, -5.0) for piece in ("▁", *_CHARACTERS, *string.ascii_uppercase)]
    backend = Tokenizer(models.Unigram(pieces, unk_id=3))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    return _wrap(backend, "<s>", "</s>", "<pad>", "<unk>", types=False)


def tokenizer_for(family):
    by_family = {"roberta": byte_bpe, "modernbert": byte_bpe, "mpnet": byte_bpe, "xlm-roberta": sentencepiece}
    by_family["bart"] = byte_bpe
    return by_family.get(family, wordpiece)()


def encoder_config(family, tokenizer, dropout=0.0, **options):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    sizes |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    own = {
        "distilbert": {"hidden_dim": 64, "dropout": dropout, "attention_dropout": dropout},
        "electra": {"embedding_size": 16},
        "albert": {"embedding_size": 16},
        "roberta": {"type_vocab_size": 1},
        "xlm-roberta": {"type_vocab_size": 1},
        "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2, "cls_token_id": 0, "sep_token_id": 2},
        "deberta-v2": DEBERTA_V3 | {"pooler_hidden_size": 32},
    }.get(family, {})
    ids = {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    return AutoConfig.for_model(
        family, **sizes | own | ids | {"max_position_embeddings": 130, "initializer_range": 0.1} | options
    )


def save_encoder(folder, family="bert", auto_class=AutoModel, **options):
    torch.manual_seed(0)
    tokenizer = tokenizer_for(family)
    auto_class.from_config(encoder_config(family, tokenizer, **options)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_nli(folder, family="bert", labels=("contradiction", "entailment", "neutral"), **options):
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: at for at, label in enumerate(labels)}}
    # Large weights, so that the scores differ by text and label.
    return save_encoder(folder, family, AutoModelForSequenceClassification, initializer_range=0.3, **names | options)


def state_reading(folder, prompt=None):
    """Makes a saved encoder say, as a sentence-transformers one does, that it was trained for the mean."""
    (Path(folder) / "1_Pooling").mkdir()
    (Path(folder) / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    if prompt:
        (Path(folder) / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {"query": prompt}}))
    return folder


def sentence_tasks():
    return [
        Task("topic", "classification", ["text"], "topic", labels=list(TOPICS), question="Is it about {label}?"),
        Task("mood", "binary", ["text"], "mood", labels=["0", "1"], question="Is it good?"),
        Task("tags", "multi_label", ["text"], "tags", labels=[*TOPICS, "good"], question="Is it {label}?"),
        Task("match", "regression", ["text", "other"], "match", range=[0, 5], question="What is the score?"),
    ]


def sentence_rows(count, seed=0):
    """Rows whose labels follow from their words, for each of `sentence_tasks`."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        topic, mood, other_mood = list(TOPICS)[number % 3], draw.choice(list(MOODS)), draw.choice(list(MOODS))
        words = [draw.choice(TOPICS[topic]), mood, *draw.choices(FILLER, k=draw.randint(1, 9))]
        draw.shuffle(words)
        rows.append(
            {
                "id": f"r{seed}-{number}",
                "text": " ".join(words),
                "other": f"it was {other_mood}",
                "topic": topic,
                "mood": MOODS[mood],
                "tags": f"{topic}|good" if MOODS[mood] else topic,
                "match": 0.5 + 2 * (MOODS[mood] + MOODS[other_mood]),
            }
        )
    return rows


def span_rows(count, seed=0):
    """Flat SQuAD records. Every third context names no place, and so has no answer."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        place = "" if number % 3 == 2 else draw.choice(PLACES)
        before, after = (" ".join(draw.choices(FILLER, k=draw.randint(2, 9))) for _ in range(2))
        context = f"{before} {place or 'soup'} {after}."
        answers = {"text": [place], "answer_start": [len(before) + 1]} if place else {"text": [], "answer_start": []}
        question = "Where does the ferry stop?"
        rows.append(
            {
                "id": f"q{seed}-{number}",
                "title": f"t{number // 4}",
                "question": question,
                "context": context,
                "answers": answers,
            }
        )
    return rows


def write_csv(path, rows, columns=None):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
