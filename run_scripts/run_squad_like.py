"""Trains an extractive question-answering model from a config, or takes the flags of run_qa.py. See --help."""

import sys

from hf_unify.cli import train
from hf_unify.cli.main import guarded

if __name__ == "__main__":
    sys.exit(guarded(lambda: train.main(sys.argv[1:], kind="span", name="run_squad_like.py")))
