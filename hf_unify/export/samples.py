"""The built-in text that an export is checked, smoothed and timed on."""

from collections.abc import Sequence

from ..modeling.base_model import UnifyModel, longest_input
from ..modeling.encoder.encoding import Tokens

# Which channels are large depends on the model, and hardly on the text.
SENTENCES = (
    "The ferry leaves Skagen at 7:45 every morning, and the crossing takes about three hours.",
    "In 1986, the city council voted to rebuild the old bridge, which a flood had destroyed two years earlier.",
    "Honestly, I loved it: warm, funny and beautifully acted!",
    "What a waste of money; it broke after two days and nobody answers my emails.",
    "Enzymes are proteins that speed up chemical reactions in living cells.",
    "Revenue rose 12% to $3.4 billion, the company said on Tuesday.",
)
_QUESTION = "When was the bridge rebuilt?"


def batch_of(model: UnifyModel, texts: Sequence[str], pairs: Sequence[str] | None = None) -> Tokens:
    longest = min(256, longest_input(model.encoder.config))
    featurizer = model.featurizer
    return featurizer.pad(featurizer.sequences(featurizer.rows(texts, pairs, longest), longest))


def uneven_batch(model: UnifyModel) -> Tokens:
    return batch_of(model, [_QUESTION] * 3, [" ".join(SENTENCES[:count]) for count in (6, 1, 0)])


def unpadded_batches(model: UnifyModel) -> list[Tokens]:
    alone = [batch_of(model, [sentence]) for sentence in SENTENCES]
    return [*alone, batch_of(model, [_QUESTION], [" ".join(SENTENCES)])]
