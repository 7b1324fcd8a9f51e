"""What config.json holds."""

from dataclasses import field
from typing import Any

from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from .errors import UsageError, require_choice

FORMAT_VERSION = 5
# A type of its own keeps every other loader from taking an export for a checkpoint.
EXPORT_TYPE = "hf_unify_export"
QUESTION_LAYOUTS = ("shared", "separate")
POOLINGS = ("cls", "mean")
# In a sentence encoder, unrelated texts have about this cosine, which should read as "cannot tell".
COSINE_CENTRE = 0.15
# Past this cosine between unrelated texts, what all vectors share drowns the few tokens that the head reads of a label.
CROWDED_COSINE = 0.3


def require_known_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(
            f"This checkpoint has format version {version}, and this hf_unify reads up to {FORMAT_VERSION}. "
            "Upgrade hf_unify."
        )


class UnifyConfig(PreTrainedConfig):
    sub_configs_defaults = {"encoder_config": SubConfigSpec(config_class=AutoConfig, model_type="bert")}

    encoder_config: Any = None
    # A list, because config.json sorts the keys of a mapping.
    tasks: list[dict[str, Any]] = field(default_factory=list)
    head_dropout: float = 0.1
    head_layers: int = 0
    pooling: str = "cls"
    # Goes before the first text of every sentence task.
    text_prefix: str = ""
    # Whether a token that was added to the tokenizer, such as <e1>, is read as one. Format 1 split the special ones.
    keeps_added_tokens: bool = False
    vocabulary_checksum: str | None = None
    # The files of an encoder that brings its own code.
    encoder_code: list[str] = field(default_factory=list)
    # Heads that no training step has reached. They are never scored.
    untrained_heads: list[str] = field(default_factory=list)
    # The Hub id of the encoder that training started from; never a local path.
    base_model: str | None = None
    # What the model was evaluated in. Prediction keeps to fp32 if that was.
    precision: str | None = None
    # For the model card: each scored `task`, its `head`, `metrics`, `intervals` and `rows`, and any Hub `dataset`.
    scores: list[dict[str, Any]] = field(default_factory=list)
    # The checksum of the file that lists the rows that these weights were trained on. That file is never pushed.
    training_rows_checksum: str | None = None
    format_version: int = FORMAT_VERSION

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Left undone, as in `PortableModel`, which saves the code."""

    def __post_init__(self, **kwargs: Any) -> None:
        require_known_format(self.format_version)
        require_choice("pooling", self.pooling, POOLINGS)
        if (
            self.encoder_code
            and isinstance(self.encoder_config, dict)
            and self.encoder_config["model_type"] not in CONFIG_MAPPING
        ):
            raise UsageError(
                "This model's encoder has code of its own. Load it with hf_unify's Predictor, and trust_remote_code."
            )
        super().__post_init__(**kwargs)

    def to_dict(self) -> dict[str, Any]:
        saved: dict[str, Any] = super().to_dict()
        saved["encoder_config"].pop("_name_or_path", None)
        return saved


class MultiHeadConfig(UnifyConfig):
    model_type = "hf_unify_multi_head"


class QAHeadConfig(UnifyConfig):
    model_type = "hf_unify_qa_head"

    question_layout: str = "shared"
    # Whether the shared layout answers a question that it was not trained on by the cosine alone. Not before format 4.
    tells_new_questions: bool = False
    # Tasks that the cosine alone answers, since they were only asked, or trained with `zero_shot`.
    unseen_tasks: list[str] = field(default_factory=list)
    # Whether a trained question gets the cosine also where it has no labels, or reads pairs. So before format 5.
    always_adds_cosine: bool = True
    cosine_centre: float = COSINE_CENTRE
    # Whether the head holds a matrix that corrects the features for new questions.
    has_correction: bool = False

    def __post_init__(self, **kwargs: Any) -> None:
        require_choice("question_layout", self.question_layout, QUESTION_LAYOUTS)
        super().__post_init__(**kwargs)


class SpanConfig(UnifyConfig):
    model_type = "hf_unify_span"
