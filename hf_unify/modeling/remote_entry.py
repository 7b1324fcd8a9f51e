"""What `auto_map` and `custom_pipelines` in a checkpoint's config.json name."""

from typing import Any

from .configuration import MultiHeadConfig, QAHeadConfig, SpanConfig
from .models import MultiHeadModel, SpanModel
from .qa_head_model import QAHeadModel

__all__ = [
    "ModelsOwnPipeline",
    "MultiHeadConfig",
    "MultiHeadModel",
    "QAHeadConfig",
    "QAHeadModel",
    "SpanConfig",
    "SpanModel",
]


class ModelsOwnPipeline:
    """Lets the model build its pipeline.

    Where hf_unify is imported, the model's class is the package's, which a checkpoint's older code may not fit.
    """

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __new__(cls, model: Any, task: str, tokenizer: Any, **options: Any) -> Any:
        model.tokenizer = tokenizer
        # `pipeline` has used this already, and passes it on all the same.
        options.pop("local_files_only", None)
        return model.as_pipeline(task, **options)
