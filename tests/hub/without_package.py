"""Run by test_remote_code.py: prints what checkpoints answer where hf_unify cannot be imported."""

import contextlib
import io
import json
import re
import sys

CALLS = {
    "question-answering": ({"question": "Where does the ferry stop?", "context": "we saw Oslo today."}, {"top_k": 2}),
    "text-classification": ("the soup was good", {"task_name": "topic", "top_k": None}),
    "feature-extraction": ("the soup", {}),
    "decision": ({"state": "the soup was good", "questions": {"mood": {"type": "noul"}}}, {}),
}


def answers(model, pipeline_of):
    """The logits for a tokenizer's output, and an answer from each of the model's pipelines."""
    inputs = model.tokenizer(["the soup was good", "a goal"], padding=True, return_tensors="pt")
    output = model(**inputs, task="where")
    found = {"class": type(model).__name__, "logits": output[0][0].flatten().tolist()}
    for name in model.config.custom_pipelines:
        found[name] = pipeline_of(name)(CALLS[name][0], **CALLS[name][1])
    return found


def main(names, card, copy):
    sys.modules["hf_unify"] = None
    from transformers import AutoModel, AutoModelForQuestionAnswering, pipeline

    def answers_of(name):
        model = AutoModel.from_pretrained(name, trust_remote_code=True)
        assert type(model).__module__.startswith("transformers_modules.")
        return answers(model, lambda task: pipeline(task, model=name, trust_remote_code=True))

    found = {name: answers_of(name) for name in names}
    AutoModelForQuestionAnswering.from_pretrained(names[-1], trust_remote_code=True).save_pretrained(copy)
    found[copy] = answers_of(copy)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    print(json.dumps({"answers": found, "snippet": printed.getvalue()}))


if __name__ == "__main__":
    main(**json.load(sys.stdin))
