import pytest

from hf_unify.metrics import SquadV2
from hf_unify.modeling.errors import UsageError


def prediction(question, text, probability=0.0):
    return {"id": question, "prediction_text": text, "no_answer_probability": probability}


def reference(question, *golds):
    return {"id": question, "answers": {"text": list(golds), "answer_start": [0] * len(golds)}}


def score_at_once(predictions, references, **options):
    return SquadV2().compute(predictions=predictions, references=references, **options)


def score_after_adding(predictions, references, **options):
    metric = SquadV2()
    metric.add(prediction=predictions[0], reference=references[0])
    metric.add_batch(predictions=predictions[1:], references=references[1:])
    return metric.compute(**options)


each_way = pytest.mark.parametrize("score", [score_at_once, score_after_adding])


@each_way
def test_equals_the_official_script(score, squad_questions, outside_file):
    texts, null_odds = outside_file("xlnet", "predictions"), outside_file("xlnet", "null_odds")
    predictions = [prediction(question, text, null_odds[question]) for question, text in texts.items()]
    references = [reference(question["id"], *question["golds"]) for question in squad_questions]
    assert score(predictions, references) == pytest.approx(outside_file("xlnet", "official_eval"), abs=1e-6)


@each_way
def test_rows_are_matched_by_id_and_the_threshold_applies(score):
    predictions = [prediction("b", "Dock 7", 0.7), prediction("a", "Skagen", 0.1)]
    references = [reference("a", "Skagen"), reference("b")]
    assert score(predictions, references)["f1"] == 50
    scores = score(predictions, references, no_answer_threshold=0.5)
    assert (scores["f1"], scores["best_f1_thresh"]) == (100, 0.1)


def test_a_repeated_row_counts_once():
    assert score_at_once([prediction("a", "Skagen")] * 2, [reference("a", "Skagen")] * 2)["total"] == 1


def test_missing_and_clashing_ids_are_refused():
    with pytest.raises(UsageError, match="no prediction for the questions 'b'"):
        score_at_once([prediction("a", "")], [reference("a"), reference("b")])
    with pytest.raises(UsageError, match="predictions share the ids 'a'"):
        score_at_once([prediction("a", ""), prediction("a", "Skagen")], [reference("a")])
