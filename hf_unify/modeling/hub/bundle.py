"""The code that a checkpoint carries, and the entries of config.json that point into it.

transformers loads remote code from one flat folder, and users should be able to read what they are asked to trust. So
this package's modules are joined into one file, and its pipelines, which take seconds to import, into a second.
"""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from ..kinds.table import kind_of
from ..task import Task

_MODELING, _PIPELINES = "modeling_unify", "pipelines_unify"
_CLASS_NAMES = {"hf_unify_multi_head": "MultiHead", "hf_unify_qa_head": "QAHead", "hf_unify_span": "Span"}
_LAZY_IMPORT = re.compile(r"^( +from \.)pipelines\.\w+(?= import )", re.MULTILINE)


def _one_file(sources: dict[Path, str], root: Path, title: str) -> str:
    """The modules in the order of their imports. What they take from the others comes from the modeling file."""
    needs: dict[Path, list[Path]] = {path: [] for path in sources}
    imports: set[str] = set()
    sections = {}
    for path, text in sources.items():
        nodes = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in nodes:
            start = "import "
            if isinstance(node, ast.ImportFrom):
                start = f"from {f'.{_MODELING}' if node.level else node.module} import "
                target = path.parents[node.level - 1].joinpath(*str(node.module).split(".")).with_suffix(".py")
                if node.level and target in sources:
                    needs[path].append(target)
                    continue
            imports |= {start + ast.unparse(name) for name in node.names}
        dropped = {line for node in nodes for line in range(node.lineno - 1, node.end_lineno or 0)}
        body = "".join(line for at, line in enumerate(text.splitlines(keepends=True)) if at not in dropped)
        body = re.sub(r"\n{4,}", "\n\n\n", _LAZY_IMPORT.sub(rf"\1{_PIPELINES}", body))
        sections[path] = f"\n\n# {f' {path.relative_to(root).as_posix()} ':=^116}\n{body}"
    ordered = (sections[path] for path in TopologicalSorter(needs).static_order())
    return "".join([f'"""{title}"""\n\n', *(f"{line}\n" for line in sorted(imports)), *ordered])


@cache
def code_files() -> dict[str, str]:
    """Each file's text, by its name in a checkpoint. A checkpoint's own copy gives the same again."""
    here = Path(__file__)
    if here.stem == _MODELING:
        return {f"{name}.py": here.with_stem(name).read_text("utf-8") for name in (_MODELING, _PIPELINES)}
    root = here.parents[1]
    sources = {path: path.read_text("utf-8") for path in sorted(root.rglob("[a-z]*.py"))}
    pipelines = {path: sources.pop(path) for path in list(sources) if path.parent.name == "pipelines"}
    return {
        f"{_MODELING}.py": _one_file(sources, root, "hf_unify's models. Each section is a file of hf_unify/modeling."),
        f"{_PIPELINES}.py": _one_file(pipelines, root, "The pipelines of hf_unify's models."),
    }


def pipeline_names(saved: dict[str, Any]) -> list[str]:
    """The pipelines that the model of this config.json can run."""
    names = list(dict.fromkeys(kind_of(Task(**task)).pipeline for task in saved["tasks"]))
    return names + (["decision"] if saved["model_type"] == "hf_unify_qa_head" else [])


def code_entries(saved: dict[str, Any]) -> dict[str, Any]:
    stem = f"{_MODELING}.{_CLASS_NAMES[saved['model_type']]}"
    auto_classes = ["AutoModel", *(["AutoModelForQuestionAnswering"] if saved["model_type"] == "hf_unify_span" else [])]
    return {
        "auto_map": {"AutoConfig": f"{stem}Config"} | dict.fromkeys(auto_classes, f"{stem}Model"),
        "custom_pipelines": {
            name: {"impl": f"{_MODELING}.ModelsOwnPipeline", "pt": ["AutoModel"]}
            for name in [*pipeline_names(saved), "feature-extraction"]
        },
    }
