import functools
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import compress

import numpy as np
import pytest
import torch
from transformers import AutoModelForQuestionAnswering, AutoModelForSequenceClassification, AutoTokenizer

from hf_unify import MultiHeadModel, Predictor, Task, UsageError
from hf_unify.cli.main import main
from hf_unify.modeling.encoder.encoding import Tokens
from hf_unify.modeling.heads.span_table import SPAN_HEADS
from tests import tiny
from tests.hub.answers import close_to

# Not `importorskip`: OpenVINO is imported only by the package, which turns its telemetry off first.
if find_spec("openvino") is None:
    pytest.skip("needs the export extra", allow_module_level=True)

from hf_unify.export import graph
from hf_unify.inference import runtime

ROWS = [*tiny.sentence_rows(7, seed=5), {"text": "", "other": ""}]
# The last context takes several windows.
QUESTIONS = [*tiny.span_rows(4, seed=5), {"question": "Where?", "context": "we saw the soup " * 60 + "Oslo"}]


close = functools.partial(close_to, tolerance=1e-4)


def records(predictor):
    return {
        name: predictor.predict(name, QUESTIONS if task.kind == "span" else ROWS)
        for name, task in predictor.tasks.items()
    }


def export_model(model, folder, **options):
    folder.mkdir()
    graph.export(model, folder, **options)
    return Predictor.from_pretrained(folder, precision="fp32").model


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    @functools.cache
    def folder(variant, *flags):
        out = tmp_path_factory.mktemp("export")
        assert main(["export", str(trained(variant)), str(out), *flags]) == 0
        return out

    return folder


@pytest.mark.parametrize("family", tiny.PACKED_FAMILIES + tiny.PADDED_FAMILIES)
def test_every_head_agrees_at_shapes_that_were_not_traced(encoder_folder, tmp_path, monkeypatch, family):
    tasks = [*tiny.sentence_tasks(), *(Task(head, "span", span_head=head) for head in SPAN_HEADS)]
    model = MultiHeadModel.from_encoder(encoder_folder(family), tasks)
    model.config.untrained_heads = []
    in_float = export_model(model, tmp_path / "float")
    monkeypatch.setattr(runtime, "has_vnni", lambda: False)
    in_int8 = export_model(model, tmp_path / "int8", int8=True, whole=True)
    monkeypatch.setattr(runtime, "has_vnni", lambda: True)
    on_openvino = Predictor.from_pretrained(tmp_path / "int8").model
    runners = [type(one.encoder.runner) for one in (in_int8, on_openvino)]
    assert runners == [runtime.OnnxRunner, runtime.OpenVinoRunner]
    session = runtime.onnxruntime.InferenceSession(tmp_path / "int8/model.onnx")
    reference = MultiHeadModel.from_encoder(encoder_folder(family), tasks, attn_implementation="eager").eval()
    reference.heads.load_state_dict(model.heads.state_dict())

    for lengths in ([21, 9, 4], [2], [128, 3]):
        mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        ids = torch.randint(5, 60, mask.shape).masked_fill(~mask, model.featurizer.pad_id)
        inputs = ids, mask.long(), (mask & (torch.arange(max(lengths)) > 5)).long()
        arrays = dict(zip(Tokens._fields, (part.numpy() for part in inputs), strict=False))
        for task, from_file in zip(tasks, runtime.run_session(session, arrays), strict=True):
            with torch.no_grad():
                expected, found, *rounded = (
                    one(*inputs, task=task.name).logits for one in (reference, in_float, in_int8, on_openvino)
                )
            real = mask if task.kind == "span" else slice(None)
            torch.testing.assert_close(found[real], expected[real], atol=1e-4, rtol=0)
            torch.testing.assert_close(torch.from_numpy(from_file), rounded[0], atol=1e-4, rtol=0)
            for logits in rounded:
                torch.testing.assert_close(logits[real], expected[real], atol=0.03, rtol=0)
                assert not torch.equal(logits, found)


@pytest.mark.parametrize("variant", ["multi_head", "shared", "separate"])
def test_an_export_gives_the_checkpoints_records(trained, exported, variant):
    original, export = (
        Predictor.from_pretrained(trained(variant), precision="fp32"),
        Predictor.from_pretrained(exported(variant)),
    )
    assert type(export.model) is type(original.model)
    assert export.tasks == original.tasks
    assert records(export) == close(records(original))
    if variant in ("shared", "separate"):
        asked = "Is it about {label}?", ["the soup was good", "a match"], ["hotel", "goal", "bread"]
        assert export.ask(*asked) == close(original.ask(*asked))


def by_the_guide(folder, name, rows):
    """The predictions that docs/export.md's rules give, from the ONNX file, tasks.json and the tokenizer alone."""
    task = json.loads((folder / "tasks.json").read_text())[name]
    session, tokenizer = (
        runtime.onnxruntime.InferenceSession(folder / "model.onnx"),
        AutoTokenizer.from_pretrained(folder),
    )
    for row in rows:
        text, *pair = (row[column] for column in task["text_columns"])
        text, questions = task["text_prefix"] + text, task.get("questions")
        if questions and pair:
            sequences = [(question + task["separator"] + text, *pair) for question in questions]
        else:
            sequences = [(question, text) for question in questions] if questions else [(text, *pair)]
        inputs = tokenizer(*map(list, zip(*sequences, strict=True)), padding=True, return_tensors="np")
        logits = torch.from_numpy(session.run([task["output"]], dict(inputs))[0]).flatten()
        logits = (logits.sigmoid() if task.get("bounded") else logits) * task["scale"] + task["shift"]
        if task["kind"] == "regression":
            yield logits.item()
        elif task["kind"] == "classification":
            yield task["labels"][logits.argmax()]
        else:
            marks = (logits.sigmoid() > task["threshold"]).tolist()
            labels = task["labels"]
            yield labels[marks[0]] if task["kind"] == "binary" else list(compress(labels, marks))


@pytest.mark.parametrize("variant", ["multi_head", "shared", "separate"])
def test_the_onnx_file_leads_to_predictors_answers_without_the_package(exported, monkeypatch, variant):
    monkeypatch.setattr(runtime, "has_vnni", lambda: False)
    folder, rows = exported(variant, "--onnx", "--int8"), tiny.sentence_rows(20, seed=5)
    predictor = Predictor.from_pretrained(folder, precision="fp32")
    for task in tiny.sentence_tasks():
        expected = [record["prediction"] for record in predictor.predict(task.name, rows)]
        assert list(by_the_guide(folder, task.name, rows)) == close_to(expected, 1e-3)
    runtime.onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert {node.domain for node in runtime.onnx.load(folder / "model.onnx").graph.node} == {""}


def test_an_onnx_file_of_first_tokens_takes_padding_on_either_side(encoder_folder, cli, tmp_path):
    stock, texts = encoder_folder("roberta", auto_class=AutoModelForSequenceClassification), ["soup", "we saw a goal"]
    assert cli("export", stock, tmp_path, "--onnx")[:2] == (0, "")
    session, tokenizer = (
        runtime.onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        AutoTokenizer.from_pretrained(stock),
    )
    expected = AutoModelForSequenceClassification.from_pretrained(stock)(
        **tokenizer(texts, padding=True, return_tensors="pt")
    )
    for side in ("left", "right"):
        [found] = session.run(None, dict(tokenizer(texts, padding=True, padding_side=side, return_tensors="np")))
        np.testing.assert_allclose(found, expected.logits.detach(), atol=1e-5)


def test_int8_weights_cannot_saturate_a_sum_of_two_products(exported):
    model = runtime.onnx.load(exported("multi_head", "--onnx", "--int8") / "model.onnx")
    factors = {node.input[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    weights = [runtime.onnx.numpy_helper.to_array(one) for one in model.graph.initializer if one.name in factors]
    assert len(weights) >= 4
    assert all(np.abs(weight[::2].astype(int) + weight[1::2]).max() * 255 < 2**15 for weight in weights)


def test_threads_that_take_rows_of_their_own_change_no_answer(exported, monkeypatch):
    monkeypatch.setattr(runtime, "has_vnni", lambda: False)
    predictor = Predictor.from_pretrained(exported("multi_head", "--onnx", "--int8"), precision="fp32")
    inputs, before = {"topic": tiny.sentence_rows(200), "where": QUESTIONS * 8}, torch.get_num_threads()
    alone = {name: [predictor.predict(name, [row])[0] for row in rows] for name, rows in inputs.items()}
    torch.set_num_threads(2)
    try:
        assert {name: predictor.predict(name, rows) for name, rows in inputs.items()} == close_to(alone, 1e-3)
    finally:
        torch.set_num_threads(before)
    assert predictor.model.encoder.runner.parts(np.ones((40, 20)), threads=2) == 2


def test_an_export_whose_config_names_no_graph_is_openvinos(exported, tmp_path):
    folder = shutil.copytree(exported("multi_head"), tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    del config["graph"]
    (folder / "config.json").write_text(json.dumps(config))
    assert records(Predictor.from_pretrained(folder)) == records(Predictor.from_pretrained(exported("multi_head")))


def test_a_model_too_large_for_one_file_is_refused(trained, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "_LARGEST_ONNX_BYTES", 1000)
    result = cli("export", trained("multi_head"), tmp_path / "out", "--onnx")
    assert result.status == 2 and "Add --int8" in result.err and "Tracing" not in result.err


def test_a_head_that_traces_wrongly_is_refused(encoder_folder, tmp_path):
    model = MultiHeadModel.from_encoder(encoder_folder(), [Task("where", "span")])
    with pytest.raises(UsageError, match="no trained head"):
        graph.export(model, tmp_path, whole=True)
    model.config.untrained_heads = []
    with pytest.MonkeyPatch.context() as patch, pytest.raises(UsageError, match="leave out --onnx"):
        patch.setattr(SPAN_HEADS["linear"], "forward", lambda _, hidden, __: hidden[..., :2] * len(hidden))
        graph.export(model, tmp_path, whole=True)


@pytest.mark.parametrize("auto_class", [AutoModelForSequenceClassification, AutoModelForQuestionAnswering])
def test_a_stock_checkpoint_exports_without_its_path(encoder_folder, cli, tmp_path, auto_class):
    stock = encoder_folder("roberta", auto_class=auto_class)
    assert cli("export", stock, tmp_path)[:2] == (0, "")
    original, export = Predictor.from_pretrained(stock, precision="fp32"), Predictor.from_pretrained(tmp_path)
    inputs = QUESTIONS if auto_class is AutoModelForQuestionAnswering else ROWS
    assert export.predict(None, inputs) == close(original.predict(None, inputs))
    assert not any(stock.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_int8_reports_the_scores_that_evaluate_gives(trained, exported, data_folder, cli, tmp_path):
    table, spans = data_folder / "validation.csv", data_folder / "validation.jsonl"
    flags = "--int8", "--validation_file", table, "--validation_file", f"where={spans}"
    status, out, error = cli("export", trained("multi_head"), tmp_path, *flags)
    assert status == 0
    assert re.search(r"Speed-up .* \d+\.\d\dx on 32", error)
    report = json.loads(out)
    metrics = {"topic": "accuracy", "mood": "accuracy", "tags": "micro_f1", "match": "pearson", "where": "f1"}
    assert {task: entry["metric"] for task, entry in report.items()} == metrics
    for task, file in (("match", table), ("where", spans)):
        before, after = (
            json.loads(cli("evaluate", model, file, "--task", task).out)[metrics[task]]
            for model in (trained("multi_head"), tmp_path)
        )
        assert report[task] == close_to(
            {"metric": metrics[task], "original": before, "export": after, "change": after - before}, 1e-9
        )
    assert 0 < abs(report["match"]["change"]) < 0.01
    weights = sum(len(one.raw_data) for one in runtime.onnx.load(tmp_path / "encoder.onnx").graph.initializer)
    assert weights < (exported("multi_head") / "encoder.bin").stat().st_size * 0.6


@pytest.mark.parametrize(
    ("flags", "graph_files"),
    [((), ["encoder.xml", "encoder.bin"]), (("--onnx", "--int8"), ["model.onnx", "tasks.json"])],
)
def test_an_export_holds_no_local_path_and_no_second_encoder(trained, exported, flags, graph_files):
    files = {path.name: path.read_bytes() for path in exported("multi_head", *flags).iterdir()}
    assert set(files) == {"config.json", "heads.safetensors", "tokenizer.json", "tokenizer_config.json", *graph_files}
    for local in (trained("multi_head").parents[1], sys.prefix, graph.__file__.rpartition("hf_unify")[0]):
        assert not any(str(local).encode() in content for content in files.values())


def test_predict_reads_an_export(trained, exported, data_folder, cli, tmp_path):
    for name, model in (("original", trained("shared")), ("export", exported("shared"))):
        assert cli("predict", model, data_folder / "test.csv", "--output", tmp_path / f"{name}.jsonl").status == 0
    assert tiny.read_jsonl(tmp_path / "export.jsonl") == close(tiny.read_jsonl(tmp_path / "original.jsonl"))


def test_the_graph_follows_torchs_threads_and_takes_calls_from_several(exported, monkeypatch):
    predictor, texts = Predictor.from_pretrained(exported("multi_head")), [row["text"] for row in ROWS] * 5
    alone = [predictor.predict("topic", [text]) for text in texts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: predictor.predict("topic", [text]), texts)) == alone

    asked, compile_model, before = [], runtime.CORE.compile_model, torch.get_num_threads()
    monkeypatch.setattr(
        runtime.CORE,
        "compile_model",
        lambda *given: asked.append(given[2]["INFERENCE_NUM_THREADS"]) or compile_model(*given),
    )
    torch.set_num_threads(before + 1)
    try:
        assert [predictor.predict("topic", [text]) for text in texts[:2]] == close(alone[:2])
        assert asked == [before + 1] == [torch.get_num_threads()]
    finally:
        torch.set_num_threads(before)


def test_mistakes_in_the_command_leave_no_folder(trained, exported, data_folder, cli, tmp_path):
    model, table, flag = trained("multi_head"), data_folder / "validation.csv", "--validation_file"
    unrelated = tiny.write_csv(tmp_path / "unrelated.csv", [{"text": "a", "size": 1}])
    for arguments, message in (
        ((model, flag, f"topik={table}"), "Did you mean 'topic'"),
        ((model, flag, tmp_path / "absent.csv"), "absent.csv"),
        ((model, flag, unrelated), "--validation_file TASK="),
        ((model, flag, table, flag, f"mood={data_folder / 'train.csv'}"), "two validation files"),
        ((model, "--serve", flag, table), "--validation_file is for"),
        ((model, "--stock", "--int8"), "--int8 goes alone or with --onnx"),
        ((exported("multi_head"), "--int8"), "export"),
    ):
        status, out, error = cli("export", arguments[0], tmp_path / "out", *arguments[1:])
        assert (status, out) == (2, "")
        assert message in error.replace(str(exported("multi_head")), "")
        assert not (tmp_path / "out").exists()


def test_an_export_refuses_other_devices_and_plain_loading(exported):
    with pytest.raises(UsageError, match="runs on the CPU"):
        Predictor.from_pretrained(exported("multi_head"), device="cuda")
    with pytest.raises(UsageError, match=r"(an |hf_unify_)export"):
        MultiHeadModel.from_pretrained(exported("multi_head"))


@pytest.mark.parametrize("file", ["encoder.xml", "encoder.bin", "model.onnx", "heads.safetensors", "tokenizer.json"])
def test_a_damaged_export_says_so(exported, tmp_path, file):
    flags = ("--onnx", "--int8") if file == "model.onnx" else ()
    folder = shutil.copytree(exported("multi_head", *flags), tmp_path / "copy")
    for damage in (lambda path: path.write_bytes(path.read_bytes()[:200]), lambda path: path.unlink()):
        damage(folder / file)
        with pytest.raises(UsageError, match="incomplete or damaged"):
            Predictor.from_pretrained(folder)


def test_an_encoder_that_traces_wrongly_is_refused(encoder_folder, tmp_path):
    model = MultiHeadModel.from_encoder(encoder_folder(), tiny.sentence_tasks())
    model.encoder.embeddings.register_forward_hook(lambda _, __, rows: -rows if rows.shape[1] > 50 else rows)
    with pytest.raises(UsageError, match="bert encoder cannot be exported"):
        graph.export(model, tmp_path)


def test_telemetry_is_off_and_a_missing_extra_is_named():
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY")
from hf_unify import UsageError
sys.modules["openvino"] = None
try:
    import hf_unify.inference.runtime
except UsageError as error:
    print(error)
del sys.modules["openvino"]
import hf_unify.inference.runtime
from openvino.tools.ovc import telemetry_utils
print(telemetry_utils.tm.__name__, os.environ["ORT_DISABLE_TELEMETRY"])
"""
    missing, telemetry = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "hf_unify[export]" in missing
    assert telemetry.endswith("telemetry_stub 1")


def test_ctrl_c_still_works_after_exports_are_freed_in_any_order(exported):
    script = """
import gc, signal, sys
from hf_unify import Predictor
signal.signal(signal.SIGINT, lambda *_: print("handled"))
predictors = [Predictor.from_pretrained(sys.argv[1]) for _ in range(3)]
assert all(predictor.predict("topic", ["soup"]) for predictor in predictors)
while predictors:
    del predictors[0]
    gc.collect()
signal.raise_signal(signal.SIGINT)
"""
    ended = subprocess.run([sys.executable, "-c", script, exported("multi_head")], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, "handled\n")


def test_a_validation_files_columns_match_in_any_letter_case(cli, trained, tmp_path):
    file = tiny.write_csv(
        tmp_path / "rows.csv", [{"Text": row["text"], "Topic": row["topic"]} for row in tiny.sentence_rows(6)]
    )
    result = cli("export", trained("multi_head"), tmp_path / "out", "--validation_file", file)
    assert list(json.loads(result.out)) == ["topic"]
