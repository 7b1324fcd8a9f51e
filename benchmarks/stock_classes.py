"""The stock token-classification and multiple-choice classes, trained as their example scripts train them."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import (
    AutoModelForMultipleChoice,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForMultipleChoice,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

# A sentence's words, and their tags.
Tagged = tuple[list[str], list[str]]


def read_tagged(path: Path) -> list[Tagged]:
    lines = "\n".join(line.strip() for line in path.read_text(encoding="utf-8").split("\n"))
    sentences = [[line.split() for line in block.split("\n") if line] for block in lines.split("\n\n")]
    return [([row[0] for row in rows], [row[-1] for row in rows]) for rows in sentences if rows]


def _train(
    model: Any,
    rows: list[dict[str, Any]],
    collator: Any,
    settings: dict[str, Any],
    is_sorted: bool = False,
    **options: Any,
) -> None:
    """On batches of like length, with the fused optimizer. `is_sorted` sorts all the rows, as suits a timing."""
    with TemporaryDirectory() as folder:
        args = TrainingArguments(
            folder, save_strategy="no", train_sampling_strategy="group_by_length", disable_tqdm=True, **settings
        )
        trainer = Trainer(model, args, collator, Dataset.from_list(rows), **options)
        if is_sorted:
            trainer._get_train_sampler = lambda _=None: sorted(
                range(len(rows)), key=lambda row: -len(rows[row]["input_ids"])
            )
        trainer.train()
    model.eval()


def stock_tagger(
    encoder: str, sentences: list[Tagged], settings: dict[str, Any], **options: Any
) -> Callable[[list[str]], list[str]]:
    """Gives a function from words to their tags. A word's first token stands for it."""
    set_seed(settings.get("seed", 42))
    names, tokenizer = sorted({tag for _, tags in sentences for tag in tags}), AutoTokenizer.from_pretrained(encoder)
    model = AutoModelForTokenClassification.from_pretrained(encoder, num_labels=len(names))

    def encode(words: list[str]) -> tuple[Any, dict[int, int]]:
        encoded = tokenizer(words, is_split_into_words=True, truncation=True)
        return encoded, {word: at for at, word in reversed(list(enumerate(encoded.word_ids()))) if word is not None}

    rows = []
    for words, tags in sentences:
        encoded, firsts = encode(words)
        labels = {at: names.index(tags[word]) for word, at in firsts.items()}
        rows.append(dict(encoded) | {"labels": [labels.get(at, -100) for at in range(len(encoded.input_ids))]})
    _train(model, rows, DataCollatorForTokenClassification(tokenizer), settings, **options)

    @torch.no_grad()
    def tag(words: list[str]) -> list[str]:
        encoded, firsts = encode(words)
        best = model(torch.tensor([encoded.input_ids])).logits[0].argmax(1).tolist()
        return [names[best[firsts[word]]] if word in firsts else "O" for word in range(len(words))]

    return tag


def stock_chooser(
    encoder: str, rows: list[dict[str, Any]], settings: dict[str, Any]
) -> Callable[[dict[str, Any]], int]:
    """Gives a function from a row, with its `question` and `choices`, to the index of one."""
    set_seed(settings.get("seed", 42))
    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModelForMultipleChoice.from_pretrained(encoder)
    collator = DataCollatorForMultipleChoice(tokenizer)

    def encode(row: dict[str, Any]) -> dict[str, Any]:
        encoded = tokenizer([row["question"]] * len(row["choices"]), row["choices"], truncation=True)
        return dict(encoded) | {"label": row["label"]}

    _train(model, list(map(encode, rows)), collator, settings)
    return torch.no_grad()(lambda row: int(model(**collator([encode(row)])).logits.argmax()))
