import ast
import json
import subprocess
import sys

import pytest
from transformers import AutoModel, AutoModelForQuestionAnswering, AutoTokenizer

from hf_unify import MultiHeadModel, QAHeadModel, SpanModel, UsageError
from hf_unify.modeling.hub.bundle import code_files
from tests import tiny
from tests.hub import without_package
from tests.hub.answers import close_to

CLASSES = {"multi_head": MultiHeadModel, "shared": QAHeadModel, "separate": QAHeadModel, "span": SpanModel}


def test_same_answers_without_the_package_from_folders_and_from_the_hub(trained, predictor, hub, tmp_path):
    expected = {}
    for variant in CLASSES:
        model = predictor(variant).model
        answers = without_package.answers(model, model.as_pipeline)
        if variant != "separate":
            model.push_to_hub(variant)
            expected[f"tester/{variant}"] = answers
        expected[str(trained(variant))] = answers
    card, copy = hub.repos["tester/shared"].files["README.md"].decode(), tmp_path / "copy"
    job = json.dumps({"names": list(expected), "card": card, "copy": str(copy)})

    command = [sys.executable, without_package.__file__]
    run = subprocess.run(command, input=job, capture_output=True, text=True, cwd=tmp_path, timeout=600)

    assert run.returncode == 0, run.stderr[-3000:]
    found = json.loads(run.stdout)
    assert found["answers"] == close_to(expected | {str(copy): expected[str(trained("span"))]})
    label, span, decision = map(ast.literal_eval, found["snippet"].splitlines())
    assert label[0]["label"] in tiny.TOPICS
    assert span["answer"] in "The ferry stops at Skagen."
    assert decision["praise"]["type"] == "noul"
    # What the checkpoint's own code saved is whole again.
    assert {path.name: path.read_text() for path in copy.glob("*.py")} == code_files()


@pytest.mark.parametrize("variant", CLASSES)
def test_with_the_package_nothing_is_asked_and_no_remote_code_runs(trained, variant, monkeypatch):
    questions = []
    monkeypatch.setattr("builtins.input", questions.append)
    folder = trained(variant)
    loaders = [AutoModel, CLASSES[variant], *([AutoModelForQuestionAnswering] if variant == "span" else [])]

    assert {type(loader.from_pretrained(folder)) for loader in loaders} == {CLASSES[variant]}
    assert AutoTokenizer.from_pretrained(folder).tokenize("the soup") == ["the", "soup"]
    assert not questions


def test_the_code_imports_only_what_transformers_brings():
    allowed = sys.stdlib_module_names | {
        "huggingface_hub",
        "numpy",
        "safetensors",
        "tokenizers",
        "torch",
        "transformers",
    }
    for name, text in code_files().items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1 and f"{node.module}.py" in code_files(), name
            elif isinstance(node, ast.Import | ast.ImportFrom):
                modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
                assert {module.partition(".")[0] for module in modules} <= allowed, name


def test_no_name_has_two_meanings_in_the_joined_code():
    for text in code_files().values():
        nodes = ast.parse(text).body
        names = [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        names += [
            one.asname or one.name
            for node in nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            for one in node.names
        ]
        targets = [
            target for node in nodes for target in getattr(node, "targets", [getattr(node, "target", None)]) if target
        ]
        names += [one.id for target in targets for one in ast.walk(target) if isinstance(one, ast.Name)]
        # Every logger is that of the one file.
        assert {name for name in names if names.count(name) > 1} <= {"logger"}


def test_a_checkpoint_holds_no_local_path_or_token(encoder_folder, trained, tmp_path, tmp_path_factory):
    options = {"cache_dir": str(tmp_path / "cache"), "token": "hf_secret"}
    MultiHeadModel.from_encoder(encoder_folder(), tiny.sentence_tasks(), **options).save_pretrained(tmp_path / "new")
    MultiHeadModel.from_pretrained(trained("multi_head"), **options).save_pretrained(tmp_path / "again")

    for folder in (tmp_path / "new", tmp_path / "again", trained("shared")):
        for name in ("config.json", "tokenizer_config.json", "tokenizer.json", "README.md"):
            text = (folder / name).read_text()
            assert str(tmp_path_factory.getbasetemp()) not in text and "hf_secret" not in text, name


def test_saving_leaves_the_users_own_modules_alone(predictor, tmp_path):
    (tmp_path / "models.py").write_text("mine")
    predictor("span").model.save_pretrained(tmp_path)

    assert (tmp_path / "models.py").read_text() == "mine"
    with pytest.raises(UsageError, match="is a file"):
        predictor("span").model.save_pretrained(tmp_path / "models.py")
