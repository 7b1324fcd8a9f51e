"""The docs' examples run, and their links and lists of keys hold."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import fields
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from transformers import (
    AutoModelForQuestionAnswering,
    AutoModelForTokenClassification,
    TrainerCallback,
    TrainingArguments,
)
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

from hf_unify import Source, Task, UnifyTrainingArguments
from hf_unify.cli.main import main
from hf_unify.training.training_args import MULTILINGUAL_ENCODER
from tests import tiny
from tests.kinds.samples import choice_rows, tagged_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
# The guides that use another one's files.
CONTINUES = {"deployment.md": "first-model.md"}
DEFAULT_ENCODER = UnifyTrainingArguments.model_name_or_path


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def commands_of(page):
    """As `hf-unify` arguments. Left out are servers, those with a placeholder, and those that need the Hub."""
    text = re.sub(r"accelerate launch run_scripts/\S+", "hf-unify train", "".join(blocks(page, "bash")))
    return [
        shlex.split(line, comments=True)[1:]
        for line in text.replace("\\\n", " ").splitlines()
        if line.startswith("hf-unify")
        and not re.search(r"^hf-unify serve|\$DATA|--push_to_hub|--dataset_name|--task_name", line)
    ]


def run(command):
    quick = {"train": ["--max_steps", "4"], "sweep": ["--max_steps", "2", "--sweep.seeds", "1"]}
    assert main([*command, *quick.get(command[0], [])]) == 0


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, encoder_folder):
    """A folder with the runs and files that the docs name, where the default encoders' names lead to a tiny one."""
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "configs", folder / "configs")
    for name in (DEFAULT_ENCODER, MULTILINGUAL_ENCODER):
        shutil.copytree(encoder_folder(), folder / name)
    tiny.save_nli(folder / "cross-encoder/nli-MiniLM2-L6-H768")
    (folder / "comparison.yaml").write_text(blocks("docs/sweeps.md", "yaml")[0])
    for seed, split in enumerate(("train", "dev")):
        (folder / f"{split}-v2.0.json").write_text(json.dumps(tiny.span_rows(12, seed)))
    for name, value in (("predictions", "Oslo"), ("null_odds", 0.5)):
        (folder / f"{name}.json").write_text(json.dumps({row["id"]: value for row in tiny.span_rows(12, 1)}))
    sentences = (
        "".join(f"{word}\t{tag}\n" for word, tag in zip(*row.values(), strict=True)) for row in tagged_rows(20)
    )
    (folder / "train.conll").write_text("\n".join(sentences))
    tiny.write_jsonl(
        folder / "configs/demo/utterances.jsonl",
        [row | {"intent": "ab"[n % 2]} for n, row in enumerate(tagged_rows(20))],
    )
    tiny.write_jsonl(folder / "quiz.jsonl", choice_rows(20))
    rows = tiny.sentence_rows(40)
    candidates = [
        {"query": f"where is {n // 4}", "passage": row["text"], "label": row["mood"]} for n, row in enumerate(rows)
    ]
    tiny.write_csv(folder / "candidates.csv", candidates)
    tiny.write_csv(folder / "intents.csv", rows[:20], ["text", "topic"])
    tiny.write_csv(folder / "intents_dev.csv", [*rows[20:], {"text": "we saw", "topic": "other"}], ["text", "topic"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for output, architecture in (("runs/demo", "multi_head"), ("runs/questions", "qa_head")):
            run(["train", "configs/demo/config.yaml", "--output_dir", output, "--architecture", architecture])
        run(commands_of("docs/spans.md")[0])
        yield folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_of(page) or blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_run(workplace, page):
    for command in commands_of(page):
        # `workplace` has trained this one.
        if command != commands_of("docs/spans.md")[0]:
            run(command)
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)


@contextmanager
def serving(arguments):
    """Gives the port, which is any free one."""
    command = [sys.executable, "-m", "hf_unify", *arguments, "--port", "0"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield next(int(found[1]) for line in server.stderr if (found := re.search(r"//127.0.0.1:(\d+)", line)))
        finally:
            server.kill()


def follow(guide):
    """Takes a guide's steps in order, as they are written. A step of an unknown sort fails."""
    names, text = {}, guide.read_text(encoding="utf-8").replace("\\\n", " ")
    with ExitStack() as servers:
        for language, code in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(code, names)
                continue
            for file, content, line in re.findall(r"cat > (\S+) <<'EOF'\n(.*?)EOF\n|([^\n]+)", code, re.DOTALL):
                match shlex.split(line):
                    case []:
                        Path(file).write_text(content, encoding="utf-8")
                    case ["hf-unify", "serve", *arguments]:
                        port = servers.enter_context(serving(["serve", *arguments]))
                    case ["hf-unify", *arguments]:
                        assert main(arguments) == 0, line
                    case ["curl", url, "-H", header, "-d", body]:
                        client = HTTPConnection("127.0.0.1", port, timeout=120)
                        client.request("POST", urlsplit(url).path, body, dict([header.split(": ")]))
                        assert len(json.load(client.getresponse())["records"]) == len(json.loads(body)["inputs"])
                    case words:
                        assert words[0] in ("pip", "tensorboard"), line


class Tracker(TrainerCallback):
    """Stands in for TensorBoard's callback, and notes the names of its curves."""

    def on_log(self, args, state, control, logs, **_):
        with (Path(args.output_dir) / "curves.txt").open("a") as file:
            print(*logs, file=file)


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """Gives the folder in which a guide was followed. It began with nothing but tiny models under the Hub's names."""
    models = tmp_path_factory.mktemp("models")
    tiny.state_reading(tiny.save_encoder(models / DEFAULT_ENCODER))
    tiny.state_reading(tiny.save_encoder(models / MULTILINGUAL_ENCODER, "roberta"))
    tiny.save_encoder(models / "deepset/tinyroberta-squad2", "roberta", AutoModelForQuestionAnswering)
    tags = dict(enumerate(["O", "B-PER", "I-PER"]))
    tiny.save_encoder(models / "dslim/bert-base-NER", "bert", AutoModelForTokenClassification, id2label=tags)

    @functools.cache
    def folder_of(name):
        folder = tmp_path_factory.mktemp("guide")
        shutil.copytree(folder_of(CONTINUES[name]) if name in CONTINUES else models, folder, dirs_exist_ok=True)
        with chdir(folder), pytest.MonkeyPatch.context() as patch:
            patch.setitem(INTEGRATION_TO_CALLBACK, "tensorboard", Tracker)
            follow(ROOT / "docs/guides" / name)
        return folder

    return folder_of


@pytest.mark.parametrize("name", [guide.name for guide in GUIDES])
def test_a_guide_works_without_the_repository(followed, name):
    assert any(followed(name).glob("runs/*/model.safetensors"))


def test_a_tracker_gets_each_tasks_loss_and_metrics(followed):
    curves = (followed("first-model.md") / "runs/watched/curves.txt").read_text().split()
    assert {"label_loss", "eval_label_accuracy"} <= set(curves)


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] + GUIDES if f"({page.relative_to(ROOT).as_posix()})" not in text] == []


@pytest.mark.parametrize("page", ["docs/config.md", "docs/questions.md", "docs/tagging.md"])
def test_the_example_configs_read_the_demos_files(workplace, page):
    (workplace / "configs/demo/example.yaml").write_text(blocks(page, "yaml")[0])
    assert main(["check", "configs/demo/example.yaml"]) == 0


def test_every_key_is_documented():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("config.md", "data.md"))
    keys = {field.name for holder in (UnifyTrainingArguments, Task, Source) for field in fields(holder)}
    keys -= {field.name for field in fields(TrainingArguments)} | {
        "name",
        "fitted",
        "sureness_weights",
        "open_labels",
        "unread",
    }
    assert [key for key in sorted(keys) if f"`{key}" not in text] == []


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_example_kind_passes_the_common_suite(tmp_path):
    for folder in ("hf_unify", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("format_*"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for code in blocks("docs/architecture.md", "py"):
        path = tmp_path / code.partition("\n")[0].removeprefix("# ")
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(code)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "tests/kinds/test_every_kind.py",
        "-k",
        "shared and (keyword or frozen or lora)",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0 and "12 passed" in result.stdout, result.stdout[-3000:]
