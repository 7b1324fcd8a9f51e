"""Uploading a checkpoint's own files, and no others, to the Hub."""

import json
import logging
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from transformers.dynamic_module_utils import get_relative_import_files

from ..errors import UsageError
from .bundle import code_files
from .card_file import CARD, SPARE_CARD, Card, new_card

logger = logging.getLogger(__name__)

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_FORMAT_1_ENTRY = "unify_remote_entry.py"
_ANY_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")


def checkpoint_files(folder: Path) -> list[str]:
    """The allow-list. Data, predictions, logs and optimizer states often lie in the same folder."""
    weights, code = [_WEIGHTS], []
    with suppress(OSError, ValueError, KeyError, TypeError):
        code = json.loads((folder / "config.json").read_bytes())["encoder_code"]
    with suppress(OSError):
        # Format 1 has a file for each module.
        code = [
            *code,
            _FORMAT_1_ENTRY,
            *(Path(path).name for path in get_relative_import_files(folder / _FORMAT_1_ENTRY)),
        ]
    if not (folder / _WEIGHTS).exists() and (folder / _INDEX).exists():
        weights = [_INDEX, *sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))]
    names = ["config.json", *weights, "tokenizer.json", "tokenizer_config.json", CARD, *code_files(), *code]
    return [name for name in names if name == Path(name).name and (folder / name).is_file()]


def snapshot(folder: Path) -> TemporaryDirectory[str]:
    """A copy of the allowed files, which the run cannot change or delete during an upload."""
    copy = TemporaryDirectory(prefix="hf_unify_push_")
    for name in checkpoint_files(folder):
        shutil.copyfile(folder / name, Path(copy.name, name))
    return copy


@dataclass
class Repository:
    id: str
    api: HfApi = field(repr=False)

    @classmethod
    def open(cls, name: str, token: str | bool | None = None, private: bool | None = None) -> Self:
        """Creates the repository if it is new: as a private one, unless `private` is False."""
        token = get_token() if token is None or token is True else token
        if not token:
            raise UsageError("Pushing to the Hub needs a token. Run `hf auth login`, or set HF_TOKEN.")
        api = HfApi(token=token, library_name="hf_unify")
        try:
            repo_id = api.create_repo(name, private=private is not False, exist_ok=True).repo_id
            # One that was there already has kept its visibility.
            found = api.model_info(repo_id).private
        except Exception as error:  # The client's network errors share no base class with its others.
            raise UsageError(
                f"Cannot create or open {name!r} on the Hub. Check the name, the network, and that the token may "
                f"write there. {' '.join(str(error).split())}"
            ) from error
        is_private = private is not False if found is None else found
        if private and not is_private:
            raise UsageError(f"{repo_id} exists and is public. Make it private on the Hub, or choose another name.")
        if is_private:
            logger.info("The model goes to %s on the Hub, which is private.", repo_id)
        else:
            logger.warning("The model goes to %s on the Hub, which is PUBLIC: anyone can download it.", repo_id)
        return cls(repo_id, api)

    def upload(
        self,
        copy: TemporaryDirectory[str],
        message: str,
        revision: str | None = None,
        metadata: dict[str, Any] | None = None,
        create_pr: bool = False,
        description: str | None = None,
    ) -> CommitInfo:
        """One commit of a checkpoint in a temporary folder, which is then removed."""
        with copy:
            folder = Path(copy.name)
            if revision not in (None, "main") and not str(revision).startswith("refs/pr/"):
                self.api.create_branch(self.id, branch=str(revision), exist_ok=True)
            there = [file.rfilename for file in self.api.model_info(self.id, revision=revision).siblings or []]
            if CARD in there:
                self.api.hf_hub_download(self.id, CARD, revision=revision, local_dir=folder / "hub")
            card = self._settle_card(folder, Card.read(folder / "hub" / CARD), metadata or {})
            names = [*(name for name in checkpoint_files(folder) if name != CARD), card]
            # Weights in another sharding would be loaded in place of the new ones.
            stale = [name for name in there if _ANY_WEIGHTS.fullmatch(name) and name not in names]
            return self.api.create_commit(
                self.id,
                [*(CommitOperationAdd(name, folder / name) for name in names), *map(CommitOperationDelete, stale)],
                commit_message=message,
                commit_description=description,
                revision=revision,
                create_pr=create_pr,
            )

    def _settle_card(self, folder: Path, on_hub: Card, metadata: dict[str, Any]) -> str:
        """The name of the card to upload. One of ours is written anew, so that its snippet has the repository's id."""
        local = Card.read(folder / CARD)
        if local.is_edited:
            if on_hub.is_edited and on_hub != local:
                logger.warning("Your %s replaces the one of %s, which stays in its history.", CARD, self.id)
            return CARD
        if on_hub.is_edited:
            logger.warning("The %s of %s is your own, so it is kept. The new card is %s.", CARD, self.id, SPARE_CARD)
        name = SPARE_CARD if on_hub.is_edited else CARD
        saved = json.loads((folder / "config.json").read_bytes())
        new_card(saved, self.id, [on_hub.metadata, local.metadata, metadata]).write(folder / name)
        return name
