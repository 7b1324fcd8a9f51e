import json
import math
import random

import numpy as np
import pytest

from hf_unify.metrics.squad import ScoredAnswers, score_answers, span_results
from hf_unify.modeling.errors import UsageError

SPANS = ["Skagen"] * 5
GOLDS = [["Skagen"]] * 3 + [[]] * 2
NULL_ODDS = [-4, 1, 2, 3, 5]


def test_equals_the_official_script_without_null_odds(squad_questions, outside_file):
    predictions = outside_file("bert", "predictions")
    scores = score_answers([predictions[q["id"]] for q in squad_questions], [q["golds"] for q in squad_questions])
    official = outside_file("bert", "official_eval")
    assert scores == pytest.approx(official, abs=1e-6)
    assert list(scores) == list(official)


def test_equals_the_official_script_with_null_odds(squad_questions, outside_file):
    predictions, null_odds = outside_file("xlnet", "predictions"), outside_file("xlnet", "null_odds")
    inputs = (
        [predictions[q["id"]] for q in squad_questions],
        [q["golds"] for q in squad_questions],
        [null_odds[q["id"]] for q in squad_questions],
    )
    official = outside_file("xlnet", "official_eval")
    assert score_answers(*inputs) == pytest.approx(official, abs=1e-6)

    results, _ = span_results(ScoredAnswers(*inputs), 1.0, [q["context"] for q in squad_questions])
    assert {key: results[key] for key in official} == pytest.approx(official, abs=1e-6)
    assert results["f1"] < results["crossfit_f1"] < results["best_f1"]


def test_tuning_lifts_60_to_100():
    results, threshold = span_results(ScoredAnswers(SPANS, GOLDS, NULL_ODDS), 0.0, range(5))
    assert (results["f1"], results["best_f1"], results["best_f1_thresh"], threshold) == (60, 100, 2, 2.5)
    assert results["HasAns_f1"] == pytest.approx(100 / 3)
    assert {key: value for key, value in results.items() if key.startswith("tuned_")} == dict.fromkeys(
        ["tuned_exact", "tuned_HasAns_exact", "tuned_HasAns_f1", "tuned_NoAns_exact", "tuned_NoAns_f1"], 100
    )
    assert score_answers(SPANS, GOLDS, NULL_ODDS, json.loads(json.dumps(threshold)))["f1"] == 100


@pytest.mark.parametrize(("golds", "group", "f1"), [(["Skagen"], "HasAns", 20), ([], "NoAns", 80)])
def test_questions_of_one_sort_are_scored_but_tune_nothing(golds, group, f1):
    results, threshold = span_results(ScoredAnswers(SPANS, [golds] * 5, NULL_ODDS), 0.0, range(5))
    overall = {"exact": f1, "f1": f1, "total": 5}
    assert results == overall | {f"{group}_{key}": value for key, value in overall.items()}
    assert threshold is None


def test_characters_reach_the_scores():
    assert score_answers(["北京"], [["北京大学"]], characters=True)["f1"] == pytest.approx(200 / 3)
    assert span_results(ScoredAnswers(["北京"], [["北京大学"]], [-1], True), 0.0, [0])[0]["f1"] == pytest.approx(
        200 / 3
    )


def test_odds_equal_to_the_threshold_still_answer():
    assert score_answers(["Skagen"], [["Skagen"]], [1.0])["f1"] == 100


def test_tied_odds_are_not_parted():
    assert score_answers(SPANS, GOLDS, [0.0] * 5)["best_f1"] == 60


@pytest.mark.parametrize(("null_odds", "threshold"), [([-3, -2], -4), ([0, 1], -1), ([2, 3], 0)])
def test_never_answering_has_a_threshold_that_does_it(null_odds, threshold):
    scores = score_answers(["wrong"] * 2, [[], ["Skagen"]], null_odds)
    assert (scores["best_f1"], scores["best_f1_thresh"]) == (50, threshold)


def test_empty_contexts_never_answer():
    results, threshold = span_results(ScoredAnswers(["Skagen", ""], [["Skagen"], []], [4.0, math.inf]), 0.0, "ab")
    assert (results["best_f1"], threshold) == (100, 5)


def test_crossfit_never_tunes_on_the_context_that_it_scores():
    # Each context's threshold, -3.5 or 3.5, gets half of the other's questions wrong.
    golds, null_odds = [["Skagen"], []] * 4, [-4, -3, -4, -3, 3, 4, 3, 4]
    results, _ = span_results(ScoredAnswers(["Skagen"] * 8, golds, null_odds), 0.0, "aaaabbbb")
    assert (results["best_f1"], results["crossfit_f1"]) == (75, 50)


def test_crossfit_keeps_the_given_threshold_where_the_other_folds_cannot_tune():
    results, _ = span_results(ScoredAnswers(SPANS, GOLDS, NULL_ODDS), 0.0, "aaabb")
    assert results["crossfit_f1"] == results["f1"] == 60


@pytest.mark.parametrize("seed", range(200))
def test_the_search_equals_brute_force(seed):
    rng = random.Random(seed)
    count = rng.randint(2, 14)
    spans = rng.choices(["", "the", "dock", "dock seven", "from dock seven daily", "ferry"], k=count)
    golds = [[], ["dock seven"], *rng.choices([[], ["dock"], ["dock seven", "ferry"], ["."]], k=count - 2)]
    odds = rng.choices([-math.inf, -1e30, -2.5, -1, 0, 0.5, 1, math.nextafter(1, 2), 3, 1e30, math.inf], k=count)

    def scores_at(threshold):
        return score_answers(spans, golds, odds, threshold)

    tried = [scores_at(threshold) for threshold in {-1e31, *filter(math.isfinite, odds)}]
    results, saved = span_results(ScoredAnswers(spans, golds, np.array(odds)), 0.0, rng.choices("abc", k=count))
    for measure in ("exact", "f1"):
        assert results[f"best_{measure}"] == pytest.approx(max(scores[measure] for scores in tried))
        assert scores_at(results[f"best_{measure}_thresh"])[measure] == results[f"best_{measure}"]
    assert scores_at(saved)["f1"] == results["best_f1"]
    assert scores_at(saved)["HasAns_f1"] == results["tuned_HasAns_f1"]
    assert scores_at(0.0).items() <= results.items()
    assert json.loads(json.dumps([results, saved], allow_nan=False)) == [results, saved]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (([], []), "no questions"),
        ((SPANS[:4], GOLDS), "4 predictions for 5 questions"),
        ((SPANS, GOLDS, [0, 0]), "2 null odds for 5 questions"),
        ((SPANS, GOLDS, [0, 0, math.nan, 0, 0]), "question 3 are not a number"),
    ],
)
def test_wrong_input_is_refused(inputs, message):
    with pytest.raises(UsageError, match=message):
        score_answers(*inputs)
