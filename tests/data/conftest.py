import pytest

from hf_unify.data.source import Source
from hf_unify.modeling.task import Task
from hf_unify.tasks.prepare import prepare_tasks


@pytest.fixture
def write(tmp_path):
    """Writes text, or lines, to a file and gives its path."""

    def write(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else "\n".join(content) + "\n").encode(encoding))
        return path

    return write


@pytest.fixture
def prepare():
    """Prepares one task from keys as a config has them, and holds nothing out unless asked to."""

    def prepare(train_file=None, seed=0, **keys):
        of_source = {key: keys.pop(key) for key in list(keys) if key in Source.__dataclass_fields__}
        source = Source(train_file=train_file, **{"validation_fraction": 0} | of_source)
        return prepare_tasks([(Task(**{"name": "task"} | keys), source)], seed)[0]

    return prepare


@pytest.fixture
def labelled(write):
    """Writes a TSV file with a text of its own for each of the label cells."""

    def labelled(cells, name="data.tsv", column="label"):
        return write(
            [f"text\t{column}", *(f"{name} text number {row}\t{cell}" for row, cell in enumerate(cells))], name
        )

    return labelled
