import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModel

from hf_unify import MultiHeadModel, Predictor, UsageError
from hf_unify.modeling.models import load_model
from tests.checkpoints.regenerate import answers
from tests.hub.answers import close_to

FORMAT_1 = Path(__file__).parent / "format_1"
VARIANTS = {"multi_head": "MultiHeadModel", "shared": "QAHeadModel", "separate": "QAHeadModel", "span": "SpanModel"}
LOAD_HEADS = """
import json, sys
import hf_unify
from transformers import AutoModel, AutoTokenizer

for folder in sys.argv[1:]:
    assert len(AutoTokenizer.from_pretrained(folder)) > 100
    model = AutoModel.from_pretrained(folder)
    values = {value for weights in model.heads.parameters() for value in weights.flatten().tolist()}
    print(json.dumps([type(model).__module__.partition(".")[0], *values]))
"""


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_each_format_gives_the_answers_it_was_saved_with(variant, version):
    folder = FORMAT_1.with_name(f"format_{version}") / variant
    predictor = Predictor.from_pretrained(folder, "cpu")

    assert (type(predictor.model).__name__, predictor.model.config.format_version) == (VARIANTS[variant], version)
    assert answers(predictor) == close_to(json.loads((folder / "expected.json").read_text()), 1e-4)


def test_a_newer_format_is_refused(cli, write_config, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "multi_head", tmp_path / "newer")
    config = json.loads((folder / "config.json").read_text())
    config |= {"format_version": 99, "tasks": [{"name": "topic", "a_field_of_the_future": 1}]}
    (folder / "config.json").write_text(json.dumps(config))

    for loader in (Predictor, MultiHeadModel, AutoModel):
        with pytest.raises(UsageError, match=r"format version 99.*Upgrade hf_unify"):
            loader.from_pretrained(folder)
    status, _, error = cli("train", write_config(tmp_path, ["topic"], model_name_or_path=str(folder)))
    assert status == 2 and "format version 99" in error


def test_heads_come_back_in_a_new_process_with_no_network_and_no_question(tmp_path):
    for variant in VARIANTS:
        model = load_model(str(FORMAT_1 / variant))
        for weights in model.heads.parameters():
            torch.nn.init.constant_(weights, 0.37)
        model.save_pretrained(tmp_path / variant)

    run = subprocess.run(
        [sys.executable, "-c", LOAD_HEADS, *(tmp_path / variant for variant in VARIANTS)],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty_cache")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )

    assert run.returncode == 0, run.stderr[-3000:]
    assert list(map(json.loads, run.stdout.splitlines())) == close_to([["hf_unify", 0.37]] * len(VARIANTS), 1e-7)
