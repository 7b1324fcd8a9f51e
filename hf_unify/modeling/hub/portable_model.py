"""Saving and pushing whole checkpoints: weights, tokenizer, code and card."""

import os
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitInfo
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..configuration import FORMAT_VERSION
from ..encoder.own_code import save_own_code
from ..encoder_checks import vocabulary_checksum
from ..errors import UsageError
from .bundle import code_entries, code_files
from .card_file import CARD, write_card
from .pushing import Repository

_PUSH_OPTIONS = ("repo_id", "commit_message", "commit_description", "private", "token", "revision", "create_pr", "tags")


def open_to_readers(folder: Path) -> None:
    """safetensors writes files that only their owner can read, which a server's user then cannot."""
    for path in folder.glob("*.safetensors"):
        if re.fullmatch(r"model(-\d+-of-\d+)?|lora_state", path.stem):
            shutil.copymode(folder / "config.json", path)


class PortableModel(PreTrainedModel):
    """A model whose checkpoints load without this package."""

    tokenizer: PreTrainedTokenizerBase | None

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Left undone, or transformers would save a second copy of the code and point `auto_map` at that."""

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> None:
        folder = Path(save_directory)
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Name a folder to save the model in.")
        pushing = {key: kwargs.pop(key) for key in _PUSH_OPTIONS if key in kwargs}
        self.config.update(code_entries(self.config.to_dict()) | {"format_version": FORMAT_VERSION})
        writes = self.should_save_on_this_rank(is_main_process)
        if writes:
            folder.mkdir(parents=True, exist_ok=True)
            if self.tokenizer is not None:
                self.tokenizer.save_pretrained(folder)
                self.config.vocabulary_checksum = vocabulary_checksum(self.tokenizer)
            self.config.encoder_code = save_own_code(self.encoder, folder)
            for name, text in code_files().items():
                (folder / name).write_text(text, encoding="utf-8")
        super().save_pretrained(folder, is_main_process, **kwargs)
        if writes:
            open_to_readers(folder)
            write_card(folder, self.config.to_dict(), {"tags": self.model_tags})
        if writes and push_to_hub:
            saving = {key: kwargs[key] for key in ("state_dict", "max_shard_size") if key in kwargs}
            self.push_to_hub(pushing.pop("repo_id", folder.resolve().name), card=folder / CARD, **pushing, **saving)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        tags: str | list[str] | None = None,
        card: str | os.PathLike[str] | None = None,
        **saving: Any,
    ) -> CommitInfo | None:
        """A new repository is private unless `private` is False. `card` is a README.md to use in place of ours.

        Of several ranks, the first uploads and the others return None.
        """
        if not self.should_save_on_this_rank(True):
            return None
        repository, copy = Repository.open(repo_id, token, private), TemporaryDirectory(prefix="hf_unify_push_")
        self.save_pretrained(copy.name, **saving)
        if card is not None:
            shutil.copyfile(card, Path(copy.name, CARD))
        message = commit_message or "Upload the model"
        return repository.upload(copy, message, revision, {"tags": tags}, create_pr, commit_description)
