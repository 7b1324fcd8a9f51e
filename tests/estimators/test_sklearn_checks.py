"""scikit-learn's own estimator checks. They make up numbers, so a subclass writes each row of those as a text."""

import numpy as np
import pytest
import torch
from sklearn.utils.estimator_checks import estimator_checks_generator
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModel

from hf_unify import UnifyClassifier, UnifyRegressor
from tests import tiny

OF_NUMBERS = "it is about the values of a numeric X, and would only test the subclass"
OF_WIDTH = "X has one or two columns of text, and test_estimators.py checks their number"
NOT_FOR_TEXT = {
    "check_complex_data": OF_NUMBERS,
    "check_dtype_object": OF_NUMBERS,
    "check_estimators_empty_data_messages": "it wants the wording for an X with no numeric features",
    **dict.fromkeys(
        ("check_estimator_sparse_tag", "check_estimator_sparse_array", "check_estimator_sparse_matrix"),
        "a sparse matrix holds no texts",
    ),
    "check_array_api_input": "the array API has no strings",
    "check_n_features_in": OF_WIDTH,
    "check_n_features_in_after_fitting": OF_WIDTH,
    "check_fit1d": "a flat list is the usual X for texts, and must not be refused",
    "check_fit2d_predict1d": "a flat list is the usual X for texts, and must not be refused",
    "check_sample_weight_equivalence_on_dense_data": "repeated rows make other minibatches, as for SGDClassifier",
    "check_classifiers_multilabel_output_format_decision_function": "there is no decision_function",
}
LEVELS, MOST_FEATURES = 13, 30


class AsText:
    """A number becomes a word for its column and its size."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.one_d_array = True, False
        return tags

    def _texts(self, X, is_fitting):
        numbers = np.nan_to_num(np.asarray(X, dtype=float))
        if is_fitting:
            self.scale_ = numbers.mean(0), numbers.std(0) + 1e-9
        elif numbers.shape[1:] != self.scale_[0].shape:
            raise ValueError("X has another number of features")
        levels = (2 * (numbers - self.scale_[0]) / self.scale_[1] + LEVELS // 2).round().clip(0, LEVELS - 1).astype(int)
        return super()._texts(
            [" ".join(f"x{at}is{level}" for at, level in enumerate(row)) for row in levels], is_fitting
        )


class Classifier(AsText, UnifyClassifier):
    pass


class Regressor(AsText, UnifyRegressor):
    pass


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b"]
    words += [f"x{at}is{level}" for at in range(MOST_FEATURES) for level in range(LEVELS)]
    backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = tiny._wrap(backend, "[CLS]", "[SEP]", "[PAD]", "[UNK]", types=True)
    torch.manual_seed(0)
    config = tiny.encoder_config("bert", tokenizer, hidden_size=96, num_hidden_layers=1, initializer_range=0.02)
    AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(tiny.state_reading(folder))


CHECKS = [pair for kind in (Classifier, Regressor) for pair in estimator_checks_generator(kind())]


def name_of(check):
    return check.__name__ if hasattr(check, "__name__") else name_of(check.func)


def test_only_checks_that_exist_are_left_out():
    assert NOT_FOR_TEXT.keys() <= {name_of(check) for _, check in CHECKS}


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(*pair, id=f"{pair[0]}-{name_of(pair[1])}")
        for pair in CHECKS
        if name_of(pair[1]) not in NOT_FOR_TEXT
    ],
)
def test_the_check_passes(encoder, estimator, check):
    # For the others, a head's start from its probe is enough.
    rate, steps = (2e-3, 40) if name_of(check) == "check_regressors_train" else (1e-4, 1)
    options = {"learning_rate": rate, "validation_fraction": 0, "training_args": {"bf16": False, "max_steps": steps}}
    check(type(estimator)(encoder, **options))
