import json

import pytest


@pytest.fixture(scope="session")
def squad_questions(shared_data):
    """The questions of the SQuAD 2.0 dev set, each with its context."""
    articles = json.loads((shared_data / "squad2" / "dev-v2.0.json").read_text(encoding="utf-8"))["data"]
    return [
        question | {"context": paragraph["context"], "golds": [answer["text"] for answer in question["answers"]]}
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]


@pytest.fixture(scope="session")
def outside_file(shared_data):
    """Reads one file of another system's dev predictions."""

    def read(system, name):
        path = shared_data / "squad2" / "outside_predictions" / system / f"{name}.json"
        return json.loads(path.read_text(encoding="utf-8"))

    return read
