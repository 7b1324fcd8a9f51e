"""Trains a model that tags entities or slots from a config, or takes the flags of run_ner.py. See --help."""

import sys

from hf_unify.cli import train
from hf_unify.cli.main import guarded

if __name__ == "__main__":
    sys.exit(guarded(lambda: train.main(sys.argv[1:], kind="tagging", name="run_ner_like.py")))
