"""Small files that stand for huge ones are refused within a cap on memory."""

import gzip
import io
import multiprocessing
import resource
import sys
import zipfile

import openpyxl
import psutil
import pytest

from hf_unify.cli.main import main
from tests import tiny
from tests.training.processes import PATIENCE_SECONDS, _context


def _capped(arguments, log, gigabytes):
    sys.stdout = sys.stderr = open(log, "w")  # noqa: SIM115
    cap = psutil.Process().memory_info().data + int(gigabytes * 2**30)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    status = main(arguments)
    sys.stderr.flush()
    sys.exit(status)


def run_capped(folder, *arguments, gigabytes=1):
    process: multiprocessing.Process = _context.Process(
        target=_capped, args=([*map(str, arguments)], folder / "log", gigabytes)
    )
    process.start()
    process.join(PATIENCE_SECONDS)
    return process.exitcode, (folder / "log").read_text()


def aliases():
    levels = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    levels += [f"a{at}: &a{at} [{', '.join([f'*a{at - 1}'] * 9)}]" for at in range(1, 10)]
    return "\n".join([*levels, "labels: *a9"]).encode()


def one_line(start):
    return gzip.compress(start) + gzip.compress(b"a" * 10**7) * 60


def repeated_string():
    book, small, large = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for cells in [("text", "label"), *[("MARK", "a")] * 250]:
        book.active.append(cells)
    book.save(small)
    with zipfile.ZipFile(small) as source, zipfile.ZipFile(large, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"MARK", b"a" * 900_000))
    return large.getvalue()


BOMBS = {
    "aliases.yaml": aliases,
    "deep.yaml": lambda: b"labels: " + b"[" * 900 + b"]" * 900,
    "config.json": lambda: b'{"labels": ' + b"[" * 900 + b"]" * 900 + b"}",
    "deep.jsonl": lambda: (b'{"text": "a", "label": ' + b"[" * 900 + b"]" * 900 + b"}\n") * 2,
    "line.csv.gz": lambda: one_line(b"text,label\n"),
    "line.json.gz": lambda: one_line(b'{"text": "'),
    "repeats.xlsx": repeated_string,
}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_with_its_limit(tmp_path, encoder_folder, name):
    (tmp_path / name).write_bytes(BOMBS[name]())
    flag = [] if name.endswith(("yaml", "config.json")) else ["--train_file"]
    status, log = run_capped(tmp_path, "check", *flag, tmp_path / name, "--model_name_or_path", encoder_folder())
    assert status == 2 and ("limit" in log or "may have" in log), log[-2000:]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize("kind", ["classification", "multi_label"])
def test_ten_thousand_labels_train_calibrate_and_predict(tmp_path, encoder_folder, kind):
    def rows(count, start):
        return [{"text": f"soup {start + at}", "label": f"c{at % 10_000}"} for at in range(count)]

    files = [
        tiny.write_csv(tmp_path / f"{name}.csv", rows(*size))
        for name, size in (("a", (12_000, 0)), ("b", (4000, 20_000)), ("c", (300, 0)))
    ]
    flags = (
        "--kind",
        kind,
        "--max_steps",
        2,
        "--model_name_or_path",
        encoder_folder(),
        "--output_dir",
        tmp_path / "out",
    )
    status, log = run_capped(tmp_path, "train", "--train_file", files[0], "--validation_file", files[1], *flags)
    assert status == 0, log[-2000:]
    status, log = run_capped(
        tmp_path, "predict", tmp_path / "out", files[2], "--output", tmp_path / "answers.csv", gigabytes=0.4
    )
    assert status == 0 and "Wrote 300 rows" in log, log[-2000:]
