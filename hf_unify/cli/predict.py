"""`hf-unify predict`."""

from collections.abc import Sequence

from .model_options import load_predictor, model_parser, positive, source_of, task_overrides


def main(argv: Sequence[str]) -> None:
    parser = model_parser("predict", "Writes a record for each row of a file, in its order.")
    parser.add_argument(
        "--output", default="-", help="a .jsonl, .csv or .tsv file; default: JSON Lines on standard output"
    )
    parser.add_argument("--format", choices=("jsonl", "csv", "tsv", "submission"), help="default: by the output's name")
    parser.add_argument("--top_k", type=positive, default=1, help="answers to list for a span task")
    options = parser.parse_args(argv)
    predictor = load_predictor(options)
    from ..inference.files import predict_file

    names = options.task.split(",") if options.task else None
    predict_file(
        predictor,
        names,
        task_overrides(options),
        options.file,
        options.output,
        source_of(options),
        options.format,
        options.top_k,
    )
