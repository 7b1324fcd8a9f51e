"""Prediction contenders, from text to probabilities. Each gives its seconds a row, for every pass after a warm-up."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from hf_unify import MultiHeadModel, Predictor, QAHeadModel

from .workloads import Workload

TIMED_PASSES = 3
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _timed(predict: Callable[[list[str]], Any], work: Workload, one_by_one: bool = False) -> list[float]:
    texts, laps = work.texts()[0], []
    for _ in range(1 + TIMED_PASSES):
        started = time.perf_counter()
        for part in [[text] for text in texts] if one_by_one else [texts]:
            predict(part)
        laps.append((time.perf_counter() - started) / len(texts))
    return laps[1:]


def _classifier(work: Workload, folder: str, **options: Any) -> str:
    """A stock checkpoint on the encoder. Its head is random, which takes as long as a trained one."""
    path, count = str(Path(folder, "classifier")), len(work.task.labels or [])
    AutoModelForSequenceClassification.from_pretrained(work.encoder, **{"num_labels": count} | options).save_pretrained(
        path
    )
    AutoTokenizer.from_pretrained(work.encoder).save_pretrained(path)
    return path


def _mean_pooled(work: Workload, folder: str) -> str:
    """A head that reads every token, so that the whole last layer has to run."""
    path, model = str(Path(folder, "mean")), MultiHeadModel.from_encoder(work.encoder, [work.task], pooling="mean")
    model.mark_trained(work.task)
    model.save_pretrained(path)
    return path


def _exported(path: str, *flags: str) -> str:
    subprocess.run([sys.executable, "-m", "hf_unify", "export", path, f"{path}_export", *flags], check=True)
    return f"{path}_export"


def ours(work: Workload, folder: str, int8: bool = False, one_by_one: bool = False, mean: bool = False) -> list[float]:
    path = (_mean_pooled if mean else _classifier)(work, folder)
    predictor = Predictor.from_pretrained(_exported(path, "--int8") if int8 else path)
    return _timed(lambda texts: predictor.predict(None, texts), work, one_by_one)


def our_pipeline(work: Workload, folder: str, one_by_one: bool = False) -> list[float]:
    """The checkpoint's own copy of the code gives the same pipeline, and so does the server."""
    model = MultiHeadModel.from_pretrained(_classifier(work, folder))
    return _timed(model.as_pipeline("text-classification"), work, one_by_one)


def ours_asked(work: Workload, folder: str, layout: str = "shared", labels: int | None = None) -> list[float]:
    """Each pass has a new Predictor, so that it pays for encoding the questions too."""
    model = QAHeadModel.from_encoder(work.encoder, [work.task], question_layout=layout)
    model.mark_trained(work.task)
    names = (work.task.labels or [])[:labels]
    return _timed(lambda texts: Predictor(model).ask(work.task.phrasings[0], texts, labels=names), work)


def _sorted_batches(tokenizer: Any, texts: list[str], size: int, tensors: str) -> list[Any]:
    encoded = tokenizer(texts, truncation=True, max_length=128)
    rows = sorted(
        (dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)),
        key=lambda row: -len(row["input_ids"]),
    )
    return [tokenizer.pad(rows[begin : begin + size], return_tensors=tensors) for begin in range(0, len(rows), size)]


def stock_sorted(work: Workload, folder: str, dtype: torch.dtype, compiled: bool = False) -> list[float]:
    path = _classifier(work, folder)
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(path, dtype=dtype),
        AutoTokenizer.from_pretrained(path),
    )
    model = model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    run = torch.compile(model, dynamic=True) if compiled else model

    @torch.inference_mode()
    def predict(texts: list[str]) -> Any:
        batches = _sorted_batches(tokenizer, texts, work.batch_size, "pt")
        return [run(**batch.to(model.device)).logits.softmax(1).tolist() for batch in batches]

    return _timed(predict, work)


def cross_encoder(work: Workload, folder: str, dtype: torch.dtype) -> list[float]:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(_classifier(work, folder), model_kwargs={"dtype": dtype})
    return _timed(lambda texts: model.predict([(text, "") for text in texts], batch_size=work.batch_size), work)


def _on_onnx_runtime(path: str, work: Workload) -> list[float]:
    from onnxruntime import InferenceSession, SessionOptions

    options, tokenizer = SessionOptions(), AutoTokenizer.from_pretrained(work.encoder)
    options.intra_op_num_threads = torch.get_num_threads()
    session = InferenceSession(path, options)
    return _timed(
        lambda texts: [
            session.run(None, dict(batch)) for batch in _sorted_batches(tokenizer, texts, work.batch_size, "np")
        ],
        work,
    )


def our_onnx_file(work: Workload, folder: str) -> list[float]:
    """As a program without hf_unify runs it, and just as the peer's file is run."""
    return _on_onnx_runtime(f"{_exported(_classifier(work, folder), '--onnx', '--int8')}/model.onnx", work)


def onnx_runtime_int8(work: Workload, folder: str) -> list[float]:
    """ONNX Runtime's recipe for transformers: its graph fusions, then dynamic quantization."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    path = _classifier(work, folder)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(path), AutoTokenizer.from_pretrained(path)
    # The optimizer recognises attention in this form.
    model.set_attn_implementation("eager")
    plain, fused, int8 = (str(Path(folder, f"{name}.onnx")) for name in ("plain", "fused", "int8"))
    sample = tokenizer(work.texts()[0][:2], padding=True, return_tensors="pt")
    names = ["input_ids", "attention_mask", "token_type_ids"]
    axes = {name: {0: "rows", 1: "length"} for name in names}
    torch.onnx.export(
        model, tuple(sample[name] for name in names), plain, input_names=names, dynamic_axes=axes, dynamo=False
    )
    optimize_model(plain, "bert", model.config.num_attention_heads, model.config.hidden_size).save_model_to_file(fused)
    quantize_dynamic(fused, int8, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    return _on_onnx_runtime(int8, work)


def stock_pipeline(work: Workload, folder: str) -> list[float]:
    return _timed(pipeline("text-classification", _classifier(work, folder)), work, one_by_one=True)


def zero_shot_pipeline(work: Workload, folder: str, dtype: torch.dtype) -> list[float]:
    path = _classifier(
        work, folder, num_labels=2, id2label={0: "neutral", 1: "entailment"}, label2id={"neutral": 0, "entailment": 1}
    )
    classify = pipeline("zero-shot-classification", path, dtype=dtype)
    labels = [label.replace("_", " ") for label in work.task.labels or []]
    template = work.task.phrasings[0].replace("{label}", "{}")
    return _timed(lambda texts: classify(texts, labels, hypothesis_template=template, batch_size=len(labels)), work)
