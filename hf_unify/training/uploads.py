"""Pushing to the Hub during and after a run."""

import logging
import os
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo
from transformers.trainer_utils import HubStrategy

from ..modeling.errors import UsageError, require_choice
from ..modeling.hub.pushing import Repository, snapshot
from .training_args import UnifyTrainingArguments

logger = logging.getLogger(__name__)

# Trainer's options for a card, with their keys in its metadata. Our card takes the others from the run itself.
_CARD_KEYS = {"language": "language", "license": "license", "tags": "tags", "dataset_tags": "datasets"}
_KNOWN_FROM_THE_RUN = ("model_name", "finetuned_from", "tasks", "dataset", "dataset_args")


def card_metadata(options: dict[str, Any]) -> dict[str, Any]:
    for option in options:
        require_choice("model card option", option, (*_CARD_KEYS, *_KNOWN_FROM_THE_RUN))
    return {key: options[option] for option, key in _CARD_KEYS.items() if options.get(option)}


def _report_failure(upload: Future[CommitInfo]) -> None:
    if (error := upload.exception()) is not None:
        logger.warning("A checkpoint did not reach the Hub, and training goes on. %s", error)


class Uploader:
    """Uploads only a checkpoint's own files, where Trainer would upload all of `output_dir`.

    Only the first rank has a repository.
    """

    def __init__(self, args: UnifyTrainingArguments) -> None:
        self.args = args
        self.repository: Repository | None = None
        self.last_upload: Future[CommitInfo] | None = None

    def open(self, token: str | None, private: bool | None) -> str | None:
        """Gives the repository's id."""
        args = self.args
        if args.hub_strategy not in (HubStrategy.END, HubStrategy.EVERY_SAVE):
            raise UsageError(
                "This hub_strategy would upload the optimizer's state and local paths. Choose 'every_save' or 'end'."
            )
        self.finish()
        if args.process_index == 0:
            self.repository = Repository.open(
                args.hub_model_id or os.path.basename(os.path.abspath(args.output_dir)),
                token or args.hub_token or args.token,
                args.hub_private_repo if private is None else private,
            )
        return None if self.repository is None else self.repository.id

    def _upload(
        self, folder: Path, message: str, revision: str | None = None, metadata: dict[str, Any] | None = None
    ) -> Future[CommitInfo]:
        assert self.repository is not None
        # The client has one worker, so uploads arrive in order.
        self.last_upload = self.repository.api.run_as_future(
            self.repository.upload, snapshot(folder), message, revision or self.args.hub_revision, metadata
        )
        return self.last_upload

    @property
    def takes_checkpoint(self) -> bool:
        is_busy = self.last_upload is not None and not self.last_upload.done() and not self.args.hub_always_push
        return self.repository is not None and self.args.hub_strategy != HubStrategy.END and not is_busy

    def upload_checkpoint(self, checkpoint: Path, step: int) -> None:
        self._upload(checkpoint, f"Training in progress, step {step}").add_done_callback(_report_failure)

    def upload_model(
        self, message: str, revision: str | None, metadata: dict[str, Any], blocking: bool
    ) -> CommitInfo | Future[CommitInfo] | None:
        if self.repository is None:
            return None
        upload = self._upload(Path(self.args.output_dir), message, revision, metadata)
        if not blocking:
            return upload
        try:
            commit = upload.result()
        except Exception as error:  # The client's network errors share no base class with its others.
            raise OSError(f"The model is saved in {self.args.output_dir}, but its upload failed. {error}") from error
        logger.info("Pushed the model: %s", commit.commit_url)
        return commit

    def finish(self) -> None:
        if self.last_upload is not None:
            wait([self.last_upload])
