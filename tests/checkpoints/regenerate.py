"""Writes the tiny checkpoints of the present format, with their answers: `python -m tests.checkpoints.regenerate`.

Once a format has been released, its folder stands for users' checkpoints. Raise FORMAT_VERSION rather than rewrite it.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import torch
from transformers import AutoModel

from hf_unify import MultiHeadModel, Predictor, QAHeadModel, SpanModel, Task
from hf_unify.modeling.configuration import FORMAT_VERSION
from hf_unify.modeling.heads.span_table import SPAN_HEADS
from tests import tiny

INPUTS = [
    {"text": "the soup was good", "other": "it was bad", "question": "Where?", "context": "we saw Oslo today."},
    {"text": "a bad goal", "other": "it was good", "question": "What?", "context": "the ferry stops at Skagen twice."},
]
LONGER_INPUTS = [
    row | {"choices": ["soup", "a goal"]} for row in (*INPUTS, INPUTS[0] | {"text": "a goal and soup " * 20})
]
_CALIBRATION = {
    "topic": {"temperature": 0.8, "min_precision": 0.9, "sureness_weights": [1.0, 0.5, -1.0, -1.0, -1.0]},
    "mood": {"temperature": 1.3, "logit_shift": -0.2, "threshold": 0.4},
}
# The default sizes alone would outweigh the rest of the checkpoint.
_SMALL_HEADS = {"cnn": {"filters": 2}, "context_cnn": {"projection_size": 4}, "lstm": {"units": 4}}


def answers(predictor):
    inputs = INPUTS if predictor.model.config.format_version < 3 else LONGER_INPUTS
    found = {name: predictor.predict(name, inputs) for name in predictor.tasks}
    if getattr(predictor.model.config, "has_correction", False):
        found["asked"] = predictor.ask("Is it {label}?", [row["text"] for row in INPUTS], labels=["ferry", "soup"])
    return found


def main():
    sentence = [replace(task, **_CALIBRATION.get(task.name, {})) for task in tiny.sentence_tasks()]
    sentence += [Task("slots", "tagging", labels=["O", "B-a", "I-a"]), Task("pick", "multiple_choice")]
    spans = [
        Task(name, "span", span_head=name, head_options=_SMALL_HEADS.get(name, {}), threshold=50.0)
        for name in SPAN_HEADS
    ]
    variants = {
        "multi_head": (
            MultiHeadModel,
            sentence + spans,
            {"head_layers": 1, "pooling": "mean", "text_prefix": "about: "},
        ),
        "shared": (
            QAHeadModel,
            sentence + spans[:1],
            {"question_layout": "shared", "pooling": "mean", "has_correction": True, "cosine_centre": 0.4},
        ),
        "separate": (QAHeadModel, sentence + spans[:1], {"question_layout": "separate"}),
        "span": (SpanModel, spans[:1], {}),
    }
    for name, (model_class, tasks, options) in variants.items():
        torch.manual_seed(0)
        tokenizer = tiny.wordpiece()
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "max_position_embeddings": 48}
        encoder = AutoModel.from_config(tiny.encoder_config("bert", tokenizer, initializer_range=0.5, **sizes))
        model = model_class.from_encoder(encoder, tasks, tokenizer, precision="fp32", **options)
        for parameter in (*model.heads.parameters(), *model.heads.buffers()):
            torch.nn.init.normal_(parameter, std=0.15)
        model.config.untrained_heads = []

        folder = Path(__file__).parent / f"format_{FORMAT_VERSION}" / name
        shutil.rmtree(folder, ignore_errors=True)
        model.save_pretrained(folder)
        for path in (*folder.glob("*.py"), folder / "README.md"):
            path.unlink()
        (folder / "expected.json").write_text(json.dumps(answers(Predictor(model)), indent=1) + "\n")


if __name__ == "__main__":
    main()
