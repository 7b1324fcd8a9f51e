"""One whole run of the tuned stock Trainer: sorted batches, native precision, fused AdamW, three epochs.

python -m benchmarks.stock_run ENCODER FILE LABEL_COLUMN RATE SEED OUT

FILE is JSON Lines with `text`, perhaps `text_pair`, or `tokens`. It evaluates nothing and saves only the model.
"""

import sys

import pandas as pd
import torch
from datasets import Dataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)


def main(encoder: str, path: str, column: str, rate: str, seed: str, out: str) -> None:
    set_seed(int(seed))
    rows, tokenizer = pd.read_json(path, lines=True, dtype=False), AutoTokenizer.from_pretrained(encoder)
    cells, model_class, collator = rows[column], AutoModelForSequenceClassification, None
    texts = [rows[name].tolist() for name in ("text", "text_pair", "tokens") if name in rows]
    encoded = tokenizer(*texts, is_split_into_words="tokens" in rows, truncation=True, max_length=256)
    names = ["score"] if cells.dtype == float else sorted(set(cells.explode()))
    numbers = {name: at for at, name in enumerate(names)}
    if isinstance(cells[0], list):
        model_class, collator = AutoModelForTokenClassification, DataCollatorForTokenClassification(tokenizer)
        by_row = map(encoded.word_ids, range(len(rows)))
        labels = [
            [-100 if word is None or word == words[at - 1] else numbers[tags[word]] for at, word in enumerate(words)]
            for tags, words in zip(cells, by_row, strict=True)
        ]
    else:
        labels = (cells if cells.dtype == float else cells.map(numbers)).tolist()
    features = torch.cpu.get_capabilities()
    args = TrainingArguments(
        out,
        learning_rate=float(rate),
        seed=int(seed),
        per_device_train_batch_size=32,
        warmup_steps=0.06,
        train_sampling_strategy="group_by_length",
        bf16=bool(torch.cuda.is_available() or features.get("avx512_bf16") or features.get("amx_bf16")),
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        disable_tqdm=True,
    )
    model = model_class.from_pretrained(encoder, id2label=dict(enumerate(names)), label2id=numbers)
    trainer = Trainer(
        model, args, collator, Dataset.from_dict({**encoded, "labels": labels}), processing_class=tokenizer
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
