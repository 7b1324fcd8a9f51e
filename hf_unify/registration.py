"""Making `import hf_unify` enough for transformers' Auto classes, without paying for their import up front."""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_AUTO_CONFIG = "transformers.models.auto.configuration_auto"
_MODEL_TYPES = ("hf_unify_multi_head", "hf_unify_qa_head", "hf_unify_span")


def _register_models() -> None:
    from transformers import AutoConfig, AutoModel, AutoModelForQuestionAnswering

    from .modeling.models import MODELS, SpanModel

    for model_type, model in MODELS.items():
        AutoConfig.register(model_type, model.config_class, exist_ok=True)
        AutoModel.register(model.config_class, model, exist_ok=True)
    AutoModelForQuestionAnswering.register(SpanModel.config_class, SpanModel, exist_ok=True)


class _OnFirstUse(dict[str, Any]):
    """AutoConfig's table of outside classes. It knows our names at once, and loads our classes when one is read."""

    def __contains__(self, model_type: object) -> bool:
        return model_type in _MODEL_TYPES or super().__contains__(model_type)

    def __missing__(self, model_type: str) -> Any:
        if model_type not in _MODEL_TYPES:
            raise KeyError(model_type)
        _register_models()
        return self.get(model_type)


def _announce(auto_config: ModuleType) -> None:
    table = auto_config.CONFIG_MAPPING
    table._extra_content = _OnFirstUse(table._extra_content)


class _AfterImport(MetaPathFinder):
    """Waits for that one module, and then leaves."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _AUTO_CONFIG else None
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_announce(module: ModuleType) -> None:
                run(module)
                sys.meta_path.remove(self)
                _announce(module)

            spec.loader.exec_module = run_and_announce  # type: ignore[method-assign]
        return spec


def register_with_transformers() -> None:
    if _AUTO_CONFIG in sys.modules:
        _announce(sys.modules[_AUTO_CONFIG])
    else:
        sys.meta_path.insert(0, _AfterImport())
