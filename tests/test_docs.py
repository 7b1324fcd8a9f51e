"""The docs' examples run, and their links and lists of keys hold."""

import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
from transformers import TrainingArguments

from hf_unify import Source, Task, UnifyTrainingArguments
from hf_unify.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DEFAULT_ENCODER = UnifyTrainingArguments.model_name_or_path


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, encoder_folder):
    """A folder in which the demo has run, where the default encoder's name leads to a tiny one."""
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "configs", folder / "configs")
    shutil.copytree(encoder_folder(), folder / DEFAULT_ENCODER)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for output, architecture in (("runs/demo", "multi_head"), ("runs/questions", "qa_head")):
            flags = ["--max_steps", "4", "--output_dir", output, "--architecture", architecture]
            assert main(["train", "configs/demo/config.yaml", *flags]) == 0
        yield folder


@pytest.mark.parametrize(
    "page", ["README.md", "docs/inference.md", "docs/models.md", "docs/questions.md", "docs/architecture.md"]
)
def test_the_examples_run(workplace, page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    lines = [line.replace("accelerate launch run_scripts/run_glue_like.py", "hf-unify train") for line in lines]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("hf-unify") and "$DATA" not in line
    ]
    for command in commands:
        assert main([*command, *(["--max_steps", "4"] if command[0] == "train" else [])]) == 0
    for code in blocks(page, "python"):
        exec(code, {})
    assert commands or blocks(page, "python")


def test_the_example_config_reads_the_demos_files(workplace):
    (workplace / "configs/demo/example.yaml").write_text(blocks("docs/config.md", "yaml")[0])
    assert main(["check", "configs/demo/example.yaml"]) == 0


def test_every_key_is_documented():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("config.md", "data.md"))
    keys = {field.name for holder in (UnifyTrainingArguments, Task, Source) for field in fields(holder)}
    keys -= {field.name for field in fields(TrainingArguments)} | {"name", "fitted", "open_labels"}
    assert [key for key in sorted(keys) if f"`{key}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
