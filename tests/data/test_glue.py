from dataclasses import replace

import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Value

from hf_unify.data.glue import GLUE_METRICS, GLUE_TASKS, glue_tasks
from hf_unify.modeling.errors import UsageError
from hf_unify.modeling.kinds.table import kind_of
from hf_unify.tasks.prepare import prepare_tasks


def targets(name, folder):
    prepared = prepare_tasks(glue_tasks(name, str(folder)), seed=0)
    return {data.task.name: {split: list(rows["target"]) for split, rows in data.splits.items()} for data in prepared}


@pytest.mark.parametrize("name", GLUE_TASKS)
def test_a_presets_metrics_are_those_of_its_kind(name):
    task, source = glue_tasks(name, None)[0]
    assert set(GLUE_METRICS[name]) <= set(kind_of(task).metric_names)
    assert (task.metric, source.dataset_config_name) == (GLUE_METRICS[name][0], name)


def test_cola_has_a_header_only_in_its_test_file(write, tmp_path):
    for name in ("train", "dev"):
        write(['gj04\t1\t\t"Fine.', "gj04\t0\t*\tFine not is."], f"CoLA/{name}.tsv")
    write(["index\tsentence", "0\tA test."], "CoLA/test.tsv")
    expected = {"cola": {"train": [1, 0], "validation": [1, 0], "test": [None]}}
    assert targets("cola", tmp_path) == targets("CoLA", tmp_path / "CoLA") == expected


def test_mnli_has_a_second_entry_for_mismatched_files(write, tmp_path):
    for name, label in {"train": "entailment", "dev_matched": "neutral", "dev_mismatched": "contradiction"}.items():
        write(["index\tsentence1\tsentence2\tlabel1\tgold_label", f"0\ta\tb\tneutral\t{label}"], f"MNLI/{name}.tsv")
    assert targets("mnli", tmp_path) == {"mnli": {"train": [0], "validation": [1]}, "mnli_mm": {"validation": [2]}}


def test_mnli_in_the_hubs_schema(tmp_path):
    label = ClassLabel(names=["entailment", "neutral", "contradiction"])
    features = Features(premise=Value("string"), hypothesis=Value("string"), label=label, idx=Value("int32"))
    labels = {
        "train": 0,
        "validation_matched": 1,
        "validation_mismatched": 2,
        "test_matched": -1,
        "test_mismatched": -1,
    }
    row = {"premise": "a", "hypothesis": "b", "idx": 0}
    splits = {name: Dataset.from_list([row | {"label": label}], features) for name, label in labels.items()}
    DatasetDict(splits).save_to_disk(tmp_path)
    pairs = [(task, replace(source, dataset_name=str(tmp_path))) for task, source in glue_tasks("mnli", None)]
    assert [{name: split[0]["target"] for name, split in data.splits.items()} for data in prepare_tasks(pairs, 0)] == [
        {"train": 0, "validation": 1, "test": None},
        {"validation": 2, "test": None},
    ]


def test_a_wrong_name_or_folder(tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'mrpc'"):
        glue_tasks("mprc", None)
    with pytest.raises(UsageError, match="Set data_dir"):
        glue_tasks("rte", str(tmp_path))
