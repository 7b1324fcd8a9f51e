import pytest
import torch

from hf_unify import Predictor
from hf_unify.serving.short_passes import speed_up_short_passes
from tests import tiny


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="only for x86")
@pytest.mark.parametrize("rows", [1, 30])
def test_short_passes_give_the_plain_answers(trained, rows):
    predictor = Predictor.from_pretrained(trained("multi_head"), "cpu", "fp32")
    texts = [row["text"] for row in tiny.sentence_rows(rows)]
    expected = [pytest.approx(record["scores"], abs=1e-5) for record in predictor.predict("topic", texts)]
    speed_up_short_passes(predictor.answerer)
    assert [record["scores"] for record in predictor.predict("topic", texts)] == expected
    assert predictor.model.encoder.encoder.forward.laid_out
