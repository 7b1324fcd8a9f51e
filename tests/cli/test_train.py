import json

import pytest
from transformers import AutoModel

from hf_unify import MultiHeadModel, Predictor, QAHeadModel, SpanModel
from tests import tiny

VARIANTS = {"multi_head": MultiHeadModel, "shared": QAHeadModel, "separate": QAHeadModel, "span": SpanModel}
MAIN_METRICS = {"topic": "accuracy", "mood": "accuracy", "tags": "micro_f1", "match": "pearson", "where": "f1"}


def results(folder):
    return json.loads((folder / "eval_results.json").read_text())


def tasks_of(variant):
    return ["where"] if variant == "span" else list(MAIN_METRICS)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_task_learns(trained, variant):
    scores = results(trained(variant))
    # Matching a question's label to the text takes a random encoder longer, and has a test of its own.
    for task in ("mood", "match", "where") if variant == "separate" else tasks_of(variant):
        assert scores[f"eval_{task}_{MAIN_METRICS[task]}"] > scores[f"eval_{task}_baseline"] * 1.1, task


@pytest.mark.parametrize("variant", VARIANTS)
def test_overall_is_the_mean_of_the_main_metrics(trained, variant):
    scores = results(trained(variant))
    marks = [
        scores[f"eval_{task}_{MAIN_METRICS[task]}"] / (100 if task == "where" else 1) for task in tasks_of(variant)
    ]
    assert scores["eval_overall"] == pytest.approx(sum(marks) / len(marks))
    assert ("eval_f1" in scores) == (variant == "span")


@pytest.mark.parametrize(("variant", "model_class"), VARIANTS.items())
def test_the_checkpoint_loads_and_holds_no_path_or_pickle(trained, variant, model_class):
    folder = trained(variant)
    assert type(AutoModel.from_pretrained(folder)) is model_class
    assert list(model_class.from_pretrained(folder).tasks) == tasks_of(variant)
    assert not list(folder.glob("*.bin"))
    for name in ("config.json", "tokenizer_config.json", "data_report.json"):
        assert str(folder.parents[1]) not in (folder / name).read_text()


@pytest.mark.parametrize("variant", VARIANTS)
def test_evaluate_and_predict_give_the_runs_own_results(trained, variant, data_folder, cli, tmp_path):
    folder = trained(variant)
    for task in tasks_of(variant):
        suffix, metric = ("jsonl", "best_f1") if task == "where" else ("csv", MAIN_METRICS[task])
        scores = json.loads(cli("evaluate", folder, data_folder / f"validation.{suffix}", "--task", task).out)
        assert scores[MAIN_METRICS[task]] == pytest.approx(results(folder)[f"eval_{task}_{metric}"])
        saved = tiny.read_jsonl(folder / f"predict_{task}.jsonl")
        for batch_size in (1, 8):
            output = tmp_path / "again.jsonl"
            cli(
                "predict",
                folder,
                data_folder / f"test.{suffix}",
                "--task",
                task,
                "--output",
                output,
                "--batch_size",
                batch_size,
            )
            again = tiny.read_jsonl(output)
            assert [record["id"] for record in again] == [record["id"] for record in saved]
            for key in saved[0].keys() - {"id"}:
                for new, old in zip(again, saved, strict=True):
                    assert new[key] == pytest.approx(old[key], abs=1e-4)


def test_predictor_gives_the_runs_own_records(trained):
    folder, rows = trained("multi_head"), tiny.sentence_rows(11, seed=2)
    predictor = Predictor.from_pretrained(folder)
    saved = [record["prediction"] for record in tiny.read_jsonl(folder / "predict_match.jsonl")]
    for inputs in (rows, [(row["text"], row["other"]) for row in rows]):
        assert [record["prediction"] for record in predictor.predict("match", inputs)] == pytest.approx(saved, abs=1e-4)


def test_a_test_file_is_scored_at_the_saved_threshold_and_at_zero(trained, data_folder, cli):
    folder = trained("span")
    saved = json.loads((folder / "predict_results.json").read_text())
    for prefix, flags in (("predict", []), ("predict_untuned", ["--threshold", 0])):
        scores = json.loads(cli("evaluate", folder, data_folder / "test.jsonl", *flags).out)
        for key in ("exact", "f1", "HasAns_f1", "NoAns_f1"):
            assert saved[f"{prefix}_{key}"] == pytest.approx(scores[key])
    assert not [key for key in saved if "best" in key]
