"""The copy of this folder that a checkpoint carries, and the entries of config.json that point into it."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from .kinds import kind_of
from .task import Task

# A checkpoint may be saved into a folder where the user has a models.py or a task.py.
_PREFIX = "unify_"
# One entry module for everything: transformers would import a copy of the code for each.
_ENTRY = f"{_PREFIX}remote_entry"
_RELATIVE_IMPORT = re.compile(rf"^(\s*from \.)(?:{_PREFIX})?(?=\w+ import )", re.MULTILINE)
_CLASS_NAMES = {"hf_unify_multi_head": "MultiHead", "hf_unify_qa_head": "QAHead", "hf_unify_span": "Span"}


@cache
def code_files() -> dict[str, str]:
    """Each module's text, by its name in a checkpoint. A checkpoint's own copy gives the same again."""
    return {
        _PREFIX + path.name.removeprefix(_PREFIX): _RELATIVE_IMPORT.sub(rf"\1{_PREFIX}", path.read_text("utf-8"))
        for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    }


def pipeline_of(task: Task) -> str:
    return "question-answering" if kind_of(task).reads_spans else "text-classification"


def pipeline_names(saved: dict[str, Any]) -> list[str]:
    """The pipelines that the model of this config.json can run."""
    names = list(dict.fromkeys(pipeline_of(Task(**task)) for task in saved["tasks"]))
    return names + (["decision"] if saved["model_type"] == "hf_unify_qa_head" else [])


def code_entries(saved: dict[str, Any]) -> dict[str, Any]:
    stem = f"{_ENTRY}.{_CLASS_NAMES[saved['model_type']]}"
    auto_classes = ["AutoModel", *(["AutoModelForQuestionAnswering"] if saved["model_type"] == "hf_unify_span" else [])]
    return {
        "auto_map": {"AutoConfig": f"{stem}Config"} | dict.fromkeys(auto_classes, f"{stem}Model"),
        "custom_pipelines": {
            name: {"impl": f"{_ENTRY}.ModelsOwnPipeline", "pt": ["AutoModel"]} for name in pipeline_names(saved)
        },
    }
