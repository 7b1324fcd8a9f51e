import copy
import pickle
import tempfile

import datasets
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from hf_unify import Predictor, UnifyClassifier, UnifyRegressor, UsageError
from tests import tiny

ROWS = pd.DataFrame(tiny.sentence_rows(60))
WORDS = ["soup", "goal", "ferry", "hotel"]
TEXTS = WORDS * 6


@pytest.fixture
def make(sentence_encoder):
    def make(kind=UnifyClassifier, steps=1, **options):
        defaults = {"validation_fraction": 0, "training_args": {"bf16": False, "max_steps": steps}}
        return kind(sentence_encoder, **defaults | options)

    return make


@pytest.mark.parametrize(
    "labels",
    [
        ["US", "us", "Us", " us"],
        ["1", "01", "1.0", "-1"],
        [1, "1", True, 1.0],
        [3, 1, -1, 2],
        [True, False, False, True],
        [2.0, 1.0, 0.0, 0.0],
        ["a, b", "[1]", "", "n/a"],
        ["#1", "#0", "退款", "None"],
        np.array([7, 200, 7, 0], dtype=np.uint8),
        pd.Categorical(["no", "yes", "no", "maybe"]),
        pd.array([5, 6, 7, 5], dtype="Int64"),
    ],
    ids=lambda labels: repr(list(labels)),
)
def test_labels_come_back_as_they_came(make, labels):
    y = labels * 6 if isinstance(labels, list) else labels.take(np.arange(24) % 4)
    classifier = make().fit(TEXTS, y)
    said, wanted = classifier.predict(WORDS), labels if isinstance(labels, list) else np.asarray(labels).tolist()
    assert [(type(one), one) for one in said.tolist()] == [(type(one), one) for one in wanted]
    assert isinstance(labels, list) or said.dtype == np.asarray(labels).dtype
    assert classifier.classes_[classifier.predict_proba(WORDS).argmax(1)].tolist() == said.tolist()
    assert classifier.score(TEXTS, y) == 1


def test_every_form_of_texts_gives_one_model(make):
    frame = ROWS.set_index(ROWS.index[::-1])
    forms = [ROWS.text.tolist(), ROWS.text.to_numpy(str), frame.text, frame[["text"]], ROWS[["text"]].to_numpy()]
    first, *others = (make().fit(texts, frame.topic).predict_proba(texts) for texts in forms)
    assert all(np.array_equal(first, other) for other in others)


def test_pairs(make):
    pairs = ROWS[["text", "other"]]
    regressor = make(UnifyRegressor, 60, learning_rate=3e-3).fit(pairs, ROWS.match)
    assert regressor.n_features_in_ == 2 and regressor.score(pairs, ROWS.match) > 0.8
    with pytest.warns(UserWarning, match="feature names"):
        assert np.array_equal(
            regressor.predict(list(zip(ROWS.text, ROWS.other, strict=True))), regressor.predict(pairs)
        )
        with pytest.raises(ValueError, match="expecting 2"):
            regressor.predict(["soup"])
    with pytest.raises(ValueError, match="same order"):
        regressor.predict(ROWS[["other", "text"]])


def test_several_labels_come_back_in_their_form(make):
    sets = [["Hot", "hot"], [], ["hot"], ["far"]]
    classifier = make().fit(TEXTS, [set(row) for row in sets] * 6)
    assert classifier.predict(WORDS) == sets and classifier.classes_.tolist() == ["Hot", "far", "hot"]
    assert classifier.score(WORDS, pd.Series([*sets[:3], []])) == 0.75
    marks = np.array([[1, 1], [0, 0], [0, 1], [1, 0]] * 6, dtype=np.int8)
    for y in (marks, marks.tolist(), sparse.csr_array(marks), pd.DataFrame(marks > 0, columns=["hot", "far"])):
        said = classifier.fit(TEXTS, y).predict(TEXTS)
        assert np.array_equal(said, marks) and classifier.score(TEXTS, y) == 1
    assert said.dtype == bool and classifier.predictor_.tasks["label"].labels == ["hot", "far"]
    assert classifier.predict([]).shape == classifier.predict_proba([]).shape == (0, 2)


def test_weights_of_rows_and_classes_settle_a_conflict(make):
    y = ["a"] * 12 + ["A"] * 12
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), make())
    for heavy in "aA":
        weights = [9 if label == heavy else 1 for label in y]
        assert {*pipeline.fit(TEXTS, y, unifyclassifier__sample_weight=weights).predict(WORDS)} == {heavy}
        assert {*make(class_weight={heavy: 9}).fit(TEXTS, y).predict(WORDS)} == {heavy}
    without = make(UnifyRegressor).fit(TEXTS[:20], range(20)).predict(WORDS)
    ignoring = make(UnifyRegressor).fit(TEXTS, [*range(20), *[1e6] * 4], [1] * 20 + [0] * 4).predict(WORDS)
    assert np.array_equal(without, ignoring)


def test_cross_validation_and_a_grid_search(make):
    assert cross_val_score(make(), ROWS.text, ROWS.mood, cv=2, scoring="roc_auc").min() > 0.6
    grid = {"max_seq_length": np.array([3, 64]), "per_device_train_batch_size": np.array([16])}
    search = GridSearchCV(make(UnifyRegressor), grid, cv=2, error_score="raise").fit(ROWS.text, ROWS.mood * 1e-3)
    assert search.best_params_["max_seq_length"] == 64 and search.predict(WORDS).shape == (4,)


@pytest.mark.parametrize("options", [{}, {"learning_rate": 1e-3}, {"validation_fraction": 0.2, "freeze_encoder": True}])
def test_nothing_is_left_behind_or_printed(sentence_encoder, tmp_path, monkeypatch, capsys, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    np.random.seed(7)
    chooses = {"metric_for_best_model": "loss"} if "freeze_encoder" in options else None
    classifier = UnifyClassifier(sentence_encoder, training_args=chooses, **options).fit(ROWS.text, ROWS.topic)
    shares = classifier.predict_proba([*WORDS, None])
    assert np.random.rand() == np.random.RandomState(7).rand()
    for twin in (pickle.loads(pickle.dumps(classifier)), copy.deepcopy(classifier)):
        assert np.array_equal(twin.predict_proba([*WORDS, ""]), shares)
    # torch makes this one, empty, for any optimizer.
    assert [path.name for path in tmp_path.rglob("*") if not path.name.startswith("torchinductor")] == []
    assert capsys.readouterr() == ("", "")


def test_a_saved_estimator_is_a_checkpoint_to_go_on_from(make, tmp_path):
    first = make(label_descriptions={"food": "soup"}).fit(ROWS.text, ROWS.topic)
    first.save_pretrained(tmp_path)
    said = [record["prediction"] for record in Predictor.from_pretrained(tmp_path).predict(None, ROWS.text)]
    assert said == first.predict(ROWS.text).tolist()
    second = make(learning_rate=0.0).set_params(model_name_or_path=tmp_path).fit(ROWS.text, ROWS.topic)
    assert second.predict(ROWS.text).tolist() == said


def test_mistakes_are_refused(make):
    y = [0, 1] * 12
    classifier = make().fit(TEXTS, y)
    for message, arguments in {
        "is a str": ("soup", y),
        r"shape \(24, 3\)": ([["a"] * 3] * 24, y),
        "holds no text": (np.ones((24, 2)), y),
        "is a csr_array": (sparse.csr_array(np.ones((24, 2))), y),
        "Decode it": ([b"soup"] * 24, y),
        "inconsistent numbers": (TEXTS, y[:4]),
        "first as label 23": (TEXTS, [*"ab" * 11, "a", None]),
        "continuous": (TEXTS, np.linspace(0, 1, 24)),
        "only 0 and 1": (TEXTS, np.full((24, 2), 2)),
        r"sample_weight\[1\] is -1": (TEXTS, y, [1, -1] * 12),
    }.items():
        with pytest.raises(ValueError, match=message):
            classifier.fit(*arguments)
    with pytest.raises(NotFittedError):
        classifier.predict(WORDS)
    with pytest.raises(UsageError, match="class_weight names 2"):
        make(class_weight={2: 1}).fit(TEXTS, y)
