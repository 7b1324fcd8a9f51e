"""`hf-unify serve` beside the stock pipeline behind FastAPI, and under a long run of good and bad requests.

python -m benchmarks.serving speed --data_dir DIR [--model RUN] [--export EXPORT ...]
python -m benchmarks.serving soak --data_dir DIR --model RUN [--requests 50000]

The servers and their clients share this machine, on loopback. Nothing else should run on it meanwhile.
"""

import argparse
import asyncio
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
import psutil

Post = Callable[[bytes], Awaitable[tuple[int, bytes]]]

_CLIENTS, _ROUNDS, _SECONDS_A_ROUND, _LONE_REQUESTS = 32, 3, 3.0, 100
_BAD_REQUESTS = {
    b'{"inputs": ["cut sho': 400,
    b"\xff\xfe\xfd": 400,
    b'["no object"]': 422,
    b'{"input": ["misspelt"]}': 422,
    b'{"inputs": ["a"], "task": "no such task"}': 422,
    b'{"inputs": ["fine", ["one", "too", "many"]]}': 422,
    b'{"inputs": [{"no such column": "a"}]}': 422,
    b'{"inputs": ["a"], "top_k": 0}': 422,
    json.dumps({"inputs": ["a"] * 1025}).encode(): 413,
}


class Server(NamedTuple):
    port: int
    process: subprocess.Popen[bytes]


@contextmanager
def running(*arguments: object) -> Iterator[Server]:
    """`python -m` with the arguments, and then a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [sys.executable, "-m", *(str(one).replace("{port}", str(port)) for one in arguments)]
    ) as process:
        try:
            yield Server(port, process)
        finally:
            process.terminate()


def ours(model: Path) -> Any:
    return running("hf_unify", "serve", model, "--port", "{port}")


def wait_for(server: Server) -> None:
    while not any(one.status == psutil.CONN_LISTEN for one in psutil.Process(server.process.pid).net_connections()):
        assert server.process.poll() is None, "the server has stopped"
        time.sleep(0.2)


@asynccontextmanager
async def connection(port: int) -> AsyncIterator[Post]:
    """A bare client on a kept-alive connection. An HTTP library's would take much of the servers' CPU."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(body: bytes) -> tuple[int, bytes]:
        head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: "
        writer.write(f"{head}{len(body)}\r\n\r\n".encode() + body)
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        return int(answer.split()[1]), await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))

    try:
        yield post
    finally:
        writer.close()


def in_parallel(port: int, clients: int, client: Callable[[Post], Awaitable[None]]) -> None:
    async def one() -> None:
        async with connection(port) as post:
            await client(post)

    async def every() -> None:
        await asyncio.gather(*(one() for _ in range(clients)))

    asyncio.run(every())


def body_of(text: str) -> bytes:
    return json.dumps({"inputs": [text]}).encode()


def timed(port: int, clients: int, texts: list[str], seconds: float = float("inf")) -> tuple[float, float]:
    """Requests a second, and a request's median milliseconds."""
    bodies, waits, started = map(body_of, texts), [], time.perf_counter()

    async def client(post: Post) -> None:
        while (sent := time.perf_counter()) < started + seconds and (body := next(bodies, None)):
            assert (await post(body))[0] == 200
            waits.append(time.perf_counter() - sent)

    in_parallel(port, clients, client)
    return len(waits) / (time.perf_counter() - started), 1000 * median(waits)


def hf_unify(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "hf_unify", *map(str, arguments)], check=True, stdout=sys.stderr)


def speed(options: argparse.Namespace, texts: list[str]) -> None:
    with ExitStack() as stack:
        folder, model = Path(stack.enter_context(TemporaryDirectory())), options.model
        if model is None:
            model = folder / "model"
            hf_unify("train", "--train_file", options.data_dir / "hwu64/train_5.csv", "--output_dir", model)
        # The stock class reads [CLS], and has no place for our head. Its time does not depend on its weights.
        stock = _stock_twin(model, folder / "stock")
        contenders = {
            "stock pipeline, def": running("benchmarks.stock_server", stock, "{port}"),
            "stock pipeline, async def": running("benchmarks.stock_server", stock, "{port}", "--blocking"),
            "hf-unify serve": ours(model),
        } | {f"hf-unify serve {export.name}": ours(export) for export in options.export}
        servers = {name: stack.enter_context(contender) for name, contender in contenders.items()}
        for server in servers.values():
            wait_for(server)
        rounds: dict[str, list[tuple[float, ...]]] = {name: [] for name in servers}
        for server in servers.values():
            timed(server.port, _CLIENTS, texts[-4 * _CLIENTS :])
        for _ in range(_ROUNDS):
            for name, server in servers.items():
                _, lone = timed(server.port, 1, texts[:_LONE_REQUESTS])
                rounds[name].append((*timed(server.port, _CLIENTS, texts * 10, _SECONDS_A_ROUND), lone))
    print(
        f"| Server | Requests a second, {_CLIENTS} clients | Their median ms | A lone request's ms |\n|---|---|---|---|"
    )
    for name, own in rounds.items():
        rate, wait, lone = map(median, zip(*own, strict=True))
        print(f"| {name} | {rate:.0f} ({min(own)[0]:.0f} to {max(own)[0]:.0f}) | {wait:.0f} | {lone:.1f} |")


def _stock_twin(model: Path, folder: Path) -> Path:
    """A stock classifier of the same encoder and labels."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    config = json.loads((model / "config.json").read_text())
    [task] = config["tasks"]
    stock = AutoModelForSequenceClassification.from_pretrained(
        config["base_model"], id2label=dict(enumerate(task["labels"]))
    )
    stock.save_pretrained(folder)
    AutoTokenizer.from_pretrained(config["base_model"]).save_pretrained(folder)
    return folder


def soak(options: argparse.Namespace, texts: list[str]) -> None:
    """Each tenth request is bad. Each good one must get the scores that `Predictor` gives for its own text."""
    import numpy as np

    from hf_unify import Predictor

    records = Predictor.from_pretrained(options.model).predict(None, texts)
    expected = np.array([list(record["scores"].values()) for record in records])
    draw, numbers, statuses, gaps = random.Random(0), iter(range(options.requests)), Counter[int](), []
    with ours(options.model) as server:
        wait_for(server)

        async def client(post: Post) -> None:
            for number in numbers:
                if number % (options.requests // 10) == 0:
                    print(f"{number:>7,} requests: {psutil.Process(server.process.pid).memory_info().rss / 1e6:.1f} MB")
                if draw.random() < 0.1:
                    body, wanted = draw.choice(list(_BAD_REQUESTS.items()))
                    status, answer = await post(body)
                    assert status == wanted and json.loads(answer)["detail"]
                else:
                    row = draw.randrange(len(texts))
                    status, answer = await post(body_of(texts[row]))
                    [record] = json.loads(answer)["records"]
                    gaps.append(np.abs(list(record["scores"].values()) - expected[row]).max())
                statuses[status] += 1

        in_parallel(server.port, _CLIENTS, client)
        print(f"{options.requests:>7,} requests: {psutil.Process(server.process.pid).memory_info().rss / 1e6:.1f} MB")
    others = np.abs(expected - np.roll(expected, 1, axis=0)).max(1)
    print(f"Statuses: {dict(statuses)}. Exit status: {server.process.returncode}.")
    print(f"Scores differ from Predictor's by at most {max(gaps):.1e}.")
    print(f"Another text's would differ by {np.median(others):.1e} in the median, and at least {others.min():.1e}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=("speed", "soak"))
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--model", type=Path, help="a classifier with one task; for speed, by default a new one")
    parser.add_argument("--export", type=Path, action="append", default=[], help="an export of it, to time too")
    parser.add_argument("--requests", type=int, default=50_000)
    options = parser.parse_args()
    if options.mode == "soak" and options.model is None:
        parser.error("soak needs --model")
    texts = pd.read_csv(options.data_dir / "hwu64/test.csv").text.sample(frac=1, random_state=0).tolist()
    (speed if options.mode == "speed" else soak)(options, texts)


if __name__ == "__main__":
    main()
