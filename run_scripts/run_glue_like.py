"""Trains one encoder on the tasks of a config, or takes the flags of run_glue.py. See --help."""

import sys

from hf_unify.cli import train
from hf_unify.cli.main import guarded

if __name__ == "__main__":
    sys.exit(guarded(lambda: train.main(sys.argv[1:], name="run_glue_like.py")))
