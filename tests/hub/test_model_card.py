import ast
import json
import re

import pytest
import torch
from huggingface_hub import ModelCard, metadata_load, metadata_save
from markdown_it import MarkdownIt

from hf_unify import MultiHeadModel, QAHeadModel, Task
from tests import tiny


def snippet(card):
    [code] = [token.content for token in MarkdownIt().parse(card.text) if token.type == "fence"]
    return code


def test_a_run_leaves_a_card_with_its_tasks_and_scores(trained):
    card = ModelCard.load(trained("shared") / "README.md")
    results = json.loads((trained("shared") / "eval_results.json").read_text())
    scores = {result.metric_name.replace(" ", "_"): result.metric_value for result in card.data.eval_results}

    assert {"topic_accuracy", "mood_accuracy", "tags_micro_f1", "match_pearson", "where_f1"} <= set(scores)
    assert scores == pytest.approx({key: results[f"eval_{key}"] for key in scores}, abs=1e-6)
    assert {result.task_type for result in card.data.eval_results} == {"text-classification", "question-answering"}
    for task in tiny.sentence_tasks():
        assert all(f"`{text}`" in card.text for text in (task.name, task.question, *(task.labels or [])))


def test_the_snippet_runs_in_the_checkpoints_folder(trained, monkeypatch, capsys):
    monkeypatch.chdir(trained("shared"))
    capsys.readouterr()
    exec(snippet(ModelCard.load("README.md")), {})

    label, span, decision = map(ast.literal_eval, capsys.readouterr().out.splitlines())
    assert (set(label[0]), set(span), set(decision)) == (
        {"label", "score"},
        {"answer", "score", "start", "end"},
        {"praise"},
    )


def test_a_users_text_stays_text(encoder_folder, tmp_path):
    labels = ["<img src=x>", "a | b", "`tick` ``s", "[link](http://x)", "one\n---\n# two", "```\nprint(1)", "*it's*"]
    task = Task("no", "classification", labels=labels, question='"""Is it {label}?\n```python\nraise SystemExit')
    model = QAHeadModel.from_encoder(encoder_folder(), [task], base_model="google-bert/bert-base-uncased")
    model.config.scores = [{"task": "no", "head": "no", "metrics": [["accuracy", 0.5]]}]
    model.save_pretrained(tmp_path)

    card = ModelCard.load(tmp_path / "README.md")
    inline = [child for token in MarkdownIt().parse(card.text) for child in token.children or []]
    assert {token.type for token in inline} <= {"text", "code_inline", "softbreak"}
    assert {" ".join(text.split()) for text in (*labels, task.question)} <= {token.content for token in inline}
    assert "task_name='no'" in ast.unparse(ast.parse(snippet(card)))
    assert card.data.base_model == "google-bert/bert-base-uncased"
    assert [result.metric_name for result in card.data.eval_results] == ["no accuracy"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("## Use", "Only for our tickets.\n\n## Use"),
        lambda text: text + "A last word.\n",
        lambda text: re.sub("pipeline_tag: .*", "pipeline_tag: other", text),
        lambda text: "# Mine\n",
        lambda text: "---\n: [not yaml\n---\n",
    ],
)
def test_an_edited_card_is_kept(predictor, tmp_path, caplog, edit):
    model, path = predictor("span").model, tmp_path / "README.md"
    model.save_pretrained(tmp_path)
    ours = path.read_text()
    path.write_text(edit(ours))
    model.save_pretrained(tmp_path)

    assert path.read_text() == edit(ours)
    assert (tmp_path / "README.generated.md").read_text() == ours
    assert "README.generated.md" in caplog.text


def test_our_card_is_renewed_with_the_users_metadata(predictor, tmp_path):
    path = tmp_path / "README.md"
    predictor("span").model.save_pretrained(tmp_path)
    metadata_save(path, metadata_load(path) | {"license": "mit", "tags": ["tickets"]})
    predictor("multi_head").model.save_pretrained(tmp_path)

    card = ModelCard.load(path)
    assert "`topic`" in card.text
    assert (card.data.license, card.data.tags) == ("mit", ["hf_unify", "tickets"])
    assert not (tmp_path / "README.generated.md").exists()


def test_scores_go_with_the_weights_until_those_are_trained_again(trained, tmp_path):
    model = MultiHeadModel.from_pretrained(trained("multi_head"))
    model.save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == (trained("multi_head") / "README.md").read_text()

    model.train()(**model.tokenizer(["soup"], return_tensors="pt"), labels=torch.tensor([0]), task="topic")
    model.save_pretrained(tmp_path)
    assert ModelCard.load(tmp_path / "README.md").data.eval_results is None
