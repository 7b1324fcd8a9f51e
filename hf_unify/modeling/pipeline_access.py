"""The ways from a model to its pipelines."""

from functools import cached_property
from typing import Any

from .base_model import UnifyModel
from .errors import require_choice


class ModelWithPipelines(UnifyModel):
    def as_pipeline(self, name: str, **options: Any) -> Any:
        """A pipeline such as `text-classification`, around this model."""
        # transformers' pipelines take seconds to import.
        from .pipelines.classification import ClassificationPipeline
        from .pipelines.decision import DecisionPipeline
        from .pipelines.features import FeaturePipeline
        from .pipelines.multiple_choice import ChoicePipeline
        from .pipelines.span import SpanPipeline
        from .pipelines.tagging import TaggingPipeline

        pipelines = {
            kind.name: kind
            for kind in (
                ClassificationPipeline,
                ChoicePipeline,
                DecisionPipeline,
                FeaturePipeline,
                SpanPipeline,
                TaggingPipeline,
            )
        }
        require_choice("pipeline", name, pipelines)
        return pipelines[name](self, **options)

    @cached_property
    def decision_pipeline(self) -> Any:
        """`transformers serve` looks for this attribute, and reads no `custom_pipelines`."""
        return self.as_pipeline("decision")


class ModelsOwnPipeline:
    """What `custom_pipelines` in a checkpoint's config.json names. It lets the model build its pipeline.

    Where hf_unify is imported, the model's class is the package's, which a checkpoint's older code may not fit.
    """

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __new__(cls, model: Any, task: str, tokenizer: Any, **options: Any) -> Any:
        model.tokenizer = tokenizer
        # `pipeline` has used this already, and passes it on all the same.
        options.pop("local_files_only", None)
        return model.as_pipeline(task, **options)
