import os
import subprocess
import sys

import psutil
import pytest

SCRIPT = """
import sys, torch
from hf_unify import UnifyTrainingArguments
from hf_unify.fast.process import use_all_cores
use_all_cores()
print(torch.get_num_threads(), UnifyTrainingArguments(sys.argv[1]).precision)
"""


@pytest.mark.parametrize("user_chose", [False, True])
def test_a_launched_run_has_all_cores_and_native_precision_unless_the_user_chose(tmp_path, user_chose):
    import torch

    from hf_unify.modeling.encoder.precision import native_precision

    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {key: value for key, value in os.environ.items() if user_chose or key != "OMP_NUM_THREADS"}
    launch = [sys.executable, "-m", "accelerate.commands.launch", *(["--mixed_precision", "no"] if user_chose else [])]
    printed = subprocess.run(
        [*launch, tmp_path / "script.py", tmp_path],
        env=environment | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    cores = min(len(psutil.Process().cpu_affinity()), psutil.cpu_count(logical=False))
    assert printed.split() == (["1", "fp32"] if user_chose else [str(cores), native_precision(torch.device("cpu"))])
