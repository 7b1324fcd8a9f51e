import pytest

from hf_unify import Source, Task
from hf_unify.modeling.errors import UsageError
from hf_unify.tasks.file_arguments import labelled_tasks, task_and_path

TASKS = {
    "topic": Task("topic", "classification", ["text"], "label"),
    "names": Task("names", "tagging", ["tokens"], "label"),
    "mood": Task("mood", "classification", ["text"], "mood"),
}


def test_an_argument_names_a_task_unless_it_is_a_files_own_name(write):
    path = str(write(["text", "a"], "day=1.csv"))
    assert task_and_path(path, TASKS) == (None, path)
    assert task_and_path(f"mood={path}", TASKS) == ("mood", path)
    with pytest.raises(UsageError, match="mood"):
        task_and_path(f"modo={path}", TASKS)


def test_a_tagger_of_words_gets_a_text_with_spans_and_not_one_with_a_class(write):
    classes = str(write(["text,label", "to Oslo,travel"]))
    spans = str(write(['{"text": "to Oslo", "label": [[3, 7, "place"]]}'], "spans.jsonl"))
    assert labelled_tasks(classes, TASKS, Source(), "--file") == (["topic"], classes)
    assert "names" in labelled_tasks(spans, TASKS, Source(), "--file")[0]
    with pytest.raises(UsageError, match="--file TASK="):
        labelled_tasks(str(write(["text,other", "a,b"], "other.csv")), TASKS, Source(), "--file")
