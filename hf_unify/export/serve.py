"""A checkpoint that `transformers serve` can load."""

from pathlib import Path

from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from ..modeling.pipelines.decision import decision_config, require_question_head
from ..modeling.questions import asked_task


def export(model: UnifyModel, folder: Path) -> str:
    require_question_head(model)
    Answerer(model).require_trained(asked_task("Is it so?"))
    model.save_pretrained(folder)
    # The server looks this name up in transformers itself, and `save_pretrained` has put our class there.
    model.config.architectures = ["AutoModel"]
    model.config.save_pretrained(folder)
    decision_config().save_pretrained(folder)
    return "start it with `transformers serve FOLDER --trust-remote-code --decision-config FOLDER/decision.json`."
