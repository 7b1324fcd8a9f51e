import json
import os
import socket
import subprocess
import sys

import pytest
from huggingface_hub import ModelCard

from hf_unify import Task, UnifyTrainer, UnifyTrainingArguments, UsageError
from hf_unify.modeling.hub.bundle import code_files
from tests.hub.stand_in import TOKEN, Repo

WHOLE = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "README.md", *code_files()}


@pytest.fixture
def config(write_config, tmp_path):
    return write_config(tmp_path, tasks=["topic"], push_to_hub=True, hub_model_id="tickets", num_train_epochs=2)


def card_of(repo):
    return ModelCard(repo.files["README.md"].decode())


def test_a_run_uploads_only_whole_checkpoints(cli, config, hub, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for stray in ("customers.csv", "secrets.py", "training_args.bin", ".env"):
        (out / stray).write_text("private")
    status, _, log = cli("train", config, "--hub_always_push", "true", "--hub_token", TOKEN)

    assert status == 0, log
    repo = hub.repos["tester/tickets"]
    assert repo.private
    assert log.index("tester/tickets on the Hub, which is private") < log.index("Training MultiHeadModel")
    messages = ["Training in progress, step 6", "Training in progress, step 12", "End of training"]
    assert repo.commits == [(message, WHOLE) for message in messages]
    assert repo.files["model.safetensors"] == (out / "model.safetensors").read_bytes()
    for content in repo.files.values():
        assert TOKEN.encode() not in content and bytes(tmp_path.parent) not in content
    accuracy = json.loads((out / "eval_results.json").read_text())["eval_topic_accuracy"]
    assert card_of(repo).data.eval_results[0].metric_value == pytest.approx(accuracy, abs=1e-6)
    assert "model = 'tester/tickets'" in card_of(repo).text


@pytest.mark.parametrize(
    ("token", "flags", "message"),
    [
        (None, [], "needs a token"),
        ("hf_wrong", [], "that the token may write"),
        (TOKEN, ["--hub_strategy", "all_checkpoints"], "optimizer's state"),
        (TOKEN, ["--hub_model_id", "open", "--hub_private_repo", "true"], "exists and is public"),
    ],
)
def test_what_would_stop_a_push_stops_the_run_before_training(cli, config, hub, monkeypatch, token, flags, message):
    hub.repos["tester/open"] = Repo(private=False)
    monkeypatch.setenv("HF_TOKEN", token) if token else monkeypatch.delenv("HF_TOKEN")
    status, _, log = cli("train", config, *flags)

    assert status == 2 and message in log
    assert "Training MultiHeadModel" not in log
    assert list(hub.repos) == ["tester/open"]


def test_a_public_repository_is_announced_and_a_failed_upload_stops_no_training(cli, config, hub):
    repo = hub.repos["tester/tickets"] = Repo(private=False, refused_commits=1)
    status, _, log = cli("train", config, "--num_train_epochs", 1)

    assert status == 0
    assert log.index("which is PUBLIC") < log.index("Training MultiHeadModel") < log.index("did not reach the Hub")
    assert repo.commits == [("End of training", WHOLE)]


def test_a_run_keeps_and_uploads_the_users_card(cli, config, hub, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "README.md").write_text("# Mine\n")
    status, _, log = cli("train", config, "--num_train_epochs", 1)

    assert status == 0 and "README.md is your own" in log
    assert (
        hub.repos["tester/tickets"].files["README.md"] == (tmp_path / "out" / "README.md").read_bytes() == b"# Mine\n"
    )
    assert ModelCard.load(tmp_path / "out" / "README.generated.md").data.eval_results


def test_the_trainer_pushes_when_asked(encoder_folder, data_folder, hub, tmp_path):
    args = UnifyTrainingArguments(str(tmp_path / "mine"), max_steps=1, bf16=False, disable_tqdm=True)
    trainer = UnifyTrainer(encoder_folder(), args, [Task("topic", None, ["text"], "topic")], data_folder / "train.csv")
    trainer.train()
    assert not hub.repos
    trainer.push_to_hub(license="mit", tags=["tickets"], blocking=False).result()

    repo = hub.repos["tester/mine"]
    assert repo.private and repo.commits == [("End of training", WHOLE)]
    assert (card_of(repo).data.license, card_of(repo).data.tags) == ("mit", ["hf_unify", "tickets"])
    repo.refused_commits = 1
    with pytest.raises(OSError, match="is saved in"):
        trainer.push_to_hub()


def test_the_model_pushes_itself(predictor, hub, tmp_path, monkeypatch):
    model = predictor("span").model
    (tmp_path / "customers.csv").write_text("private")
    model.push_to_hub("closed")
    model.as_pipeline("question-answering").push_to_hub("piped")
    model.push_to_hub("team/open", private=False, revision="next")
    model.save_pretrained(tmp_path, push_to_hub=True, repo_id="saved")

    assert {name: repo.private for name, repo in hub.repos.items()} == {
        "tester/closed": True,
        "tester/piped": True,
        "team/open": False,
        "tester/saved": True,
    }
    assert all(repo.commits == [("Upload the model", WHOLE)] for repo in hub.repos.values())
    assert not hub.repos["team/open"].files
    assert card_of(hub.repos["tester/closed"]).data.eval_results
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(UsageError, match="needs a token"):
        model.push_to_hub("closed")


def test_shards_replace_earlier_weights(predictor, hub):
    predictor("span").model.push_to_hub("sharded")
    predictor("span").model.push_to_hub("sharded", max_shard_size="50KB")

    files = hub.repos["tester/sharded"].files
    shards = set(json.loads(files["model.safetensors.index.json"])["weight_map"].values())
    assert len(shards) > 1 and {name for name in files if name.endswith(".safetensors")} == shards


def test_a_users_card_survives_a_push(predictor, hub, tmp_path, caplog):
    model, repo = predictor("span").model, hub.repos.setdefault("tester/cards", Repo(private=True))
    # What the Hub's form for a new model leaves.
    repo.files["README.md"] = b"---\nlicense: mit\n---\n"
    model.push_to_hub("cards")
    assert card_of(repo).data.license == "mit" and "`where`" in card_of(repo).text

    edited = repo.files["README.md"] = repo.files["README.md"].replace(b"## Use", b"Edited on the Hub.\n\n## Use")
    model.push_to_hub("cards")
    assert repo.files["README.md"] == edited and b"`where`" in repo.files["README.generated.md"]

    (tmp_path / "README.md").write_text("# Written here\n")
    model.save_pretrained(tmp_path, push_to_hub=True, repo_id="cards")
    assert repo.files["README.md"] == b"# Written here\n"
    assert "stays in its history" in caplog.text


def test_two_ranks_make_one_upload(config, hub, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command = [sys.executable, "-m", "hf_unify", "train", config, "--use_cpu", "true", "--hub_strategy", "end"]
    with open(tmp_path / "log", "w") as log:
        ranks = [
            subprocess.Popen(command, env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank}, stderr=log)
            for rank in "01"
        ]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0], (tmp_path / "log").read_text()[-3000:]
    finally:
        for rank in ranks:
            rank.kill()

    repo = hub.repos["tester/tickets"]
    assert repo.commits == [("End of training", WHOLE)]
    assert repo.files["model.safetensors"] == (tmp_path / "out" / "model.safetensors").read_bytes()
