"""Which student a teacher gets."""

import pytest
import torch
from transformers import AutoModel

from hf_unify import MultiHeadModel, Task, UnifyTrainingArguments
from hf_unify.compression.student import build_student, choose_student
from hf_unify.modeling.errors import UsageError
from hf_unify.training.training_args import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from tests import tiny

CLASSIFIER, TAGGER = Task("topic", "classification", labels=["a", "b"]), Task("names", "tagging", labels=["O", "B-x"])
ENGLISH, GREEK = {"task": tiny.FILLER}, {"task": ["σούπα", "ψωμί"]}


@pytest.fixture
def args(tmp_path, monkeypatch):
    """In a folder where the pretrained students' names lead to tiny ones. The multilingual one reads any script."""
    monkeypatch.chdir(tmp_path)
    tiny.save_encoder(tmp_path / ENGLISH_ENCODER)
    tiny.save_encoder(tmp_path / MULTILINGUAL_ENCODER, "roberta", vocab_size=150_000)
    return UnifyTrainingArguments(output_dir="unused")


def teacher_of(family, task, **options):
    tokenizer = tiny.tokenizer_for(family)
    return MultiHeadModel.from_encoder(
        AutoModel.from_config(tiny.encoder_config(family, tokenizer, **options)), [task], tokenizer
    )


@pytest.mark.parametrize(
    ("family", "task", "samples", "options", "chosen"),
    [
        ("roberta", CLASSIFIER, ENGLISH, {}, ENGLISH_ENCODER),
        ("bert", TAGGER, ENGLISH, {}, ENGLISH_ENCODER),
        ("bert", CLASSIFIER, ENGLISH, {"hidden_size": 384}, None),
        # The multilingual student is larger than this teacher's first layer, unless that has a large vocabulary too.
        ("roberta", TAGGER, ENGLISH, {}, None),
        ("roberta", TAGGER, ENGLISH, {"vocab_size": 10_000}, MULTILINGUAL_ENCODER),
        ("roberta", CLASSIFIER, GREEK, {}, None),
        ("roberta", CLASSIFIER, GREEK, {"vocab_size": 10_000}, MULTILINGUAL_ENCODER),
    ],
)
def test_the_student_suits_the_teacher_and_the_texts(args, family, task, samples, options, chosen):
    assert choose_student(teacher_of(family, task, **{"hidden_size": 400} | options), samples, args) == chosen


@pytest.mark.parametrize("family", [*tiny.PACKED_FAMILIES, *tiny.PADDED_FAMILIES])
def test_its_own_layers_are_copies_of_the_teachers_first(args, family):
    teacher = teacher_of(family, TAGGER, num_hidden_layers=6)
    student, weights = build_student(teacher, None, None, ENGLISH, args), teacher.encoder.state_dict()
    assert student.encoder.config.num_hidden_layers == 3
    for name, weight in student.encoder.state_dict().items():
        assert torch.equal(weight, weights[name]) and weight.data_ptr() != weights[name].data_ptr()


def test_a_named_student_must_read_the_texts_and_gets_the_added_tokens(args):
    teacher = teacher_of("roberta", CLASSIFIER)
    with pytest.raises(UsageError, match="cannot read the texts"):
        build_student(teacher, ENGLISH_ENCODER, None, GREEK, args)
    teacher.tokenizer.add_tokens(["<e1>"], special_tokens=True)
    assert len(build_student(teacher, ENGLISH_ENCODER, None, ENGLISH, args).featurizer.token_ids(["<e1>"])[0]) == 1
