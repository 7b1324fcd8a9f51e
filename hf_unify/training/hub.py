"""The model card's scores, and pushing to the Hub during and after a run."""

import logging
import os
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo
from transformers import Trainer
from transformers.trainer_utils import HubStrategy

from ..modeling.card_file import write_card
from ..modeling.errors import UsageError, require_choice
from ..modeling.pushing import Repository, snapshot
from .card_scores import card_scores

logger = logging.getLogger(__name__)

# Trainer's options for a card, with their keys in its metadata. Our card takes the others from the run itself.
_CARD_KEYS = {"language": "language", "license": "license", "tags": "tags", "dataset_tags": "datasets"}
_KNOWN_FROM_THE_RUN = ("model_name", "finetuned_from", "tasks", "dataset", "dataset_args")


def _card_metadata(options: dict[str, Any]) -> dict[str, Any]:
    for option in options:
        require_choice("model card option", option, (*_CARD_KEYS, *_KNOWN_FROM_THE_RUN))
    return {key: options[option] for option, key in _CARD_KEYS.items() if options.get(option)}


def _report_failure(upload: Future[CommitInfo]) -> None:
    if (error := upload.exception()) is not None:
        logger.warning("A checkpoint did not reach the Hub, and training goes on. %s", error)


class HubTrainer(Trainer):
    """Uploads only a checkpoint's own files, where Trainer would upload all of `output_dir`."""

    repository: Repository | None = None
    last_upload: Future[CommitInfo] | None = None

    def record_scores(self) -> None:
        """Puts the validation scores of the present weights, if they have any, where the model card finds them."""
        metrics, outcomes = self.final_metrics, self.final_outcomes
        if self.is_in_train:
            logged = [entry for entry in self.state.log_history if entry["step"] == self.state.global_step]
            metrics = {key: value for entry in logged for key, value in entry.items()}
            outcomes = self.outcomes_by_step.get(self.state.global_step, {})
        if self.is_in_train or self.state.global_step:
            scores = card_scores(self.prepared, outcomes, metrics)
            new = {entry["task"] for entry in scores}
            self.unify_model.config.scores = [old for old in self.lasting_scores if old["task"] not in new] + scores

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        self.record_scores()
        super()._save(output_dir, state_dict)
        if self.is_in_train:
            # Training may end by loading the weights of another checkpoint.
            self.unify_model.config.scores = []

    def create_model_card(self, **options: Any) -> None:
        if self.is_world_process_zero():
            self.record_scores()
            write_card(Path(self.args.output_dir), self.unify_model.config.to_dict(), _card_metadata(options))

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        args = self.args
        if args.hub_strategy not in (HubStrategy.END, HubStrategy.EVERY_SAVE):
            raise UsageError(
                "This hub_strategy would upload the optimizer's state and local paths. Choose 'every_save' or 'end'."
            )
        if self.is_world_process_zero():
            self.repository = Repository.open(
                args.hub_model_id or os.path.basename(os.path.abspath(args.output_dir)),
                token or args.hub_token or args.token,
                args.hub_private_repo if private is None else private,
            )
            self.hub_model_id = self.repository.id

    def _upload(
        self, folder: str, message: str, revision: str | None = None, metadata: dict[str, Any] | None = None
    ) -> Future[CommitInfo]:
        assert self.repository is not None
        # The client has one worker, so uploads arrive in order.
        self.last_upload = self.repository.api.run_as_future(
            self.repository.upload, snapshot(Path(folder)), message, revision or self.args.hub_revision, metadata
        )
        return self.last_upload

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        is_busy = self.last_upload is not None and not self.last_upload.done() and not self.args.hub_always_push
        if self.is_world_process_zero() and self.args.hub_strategy != HubStrategy.END and not is_busy:
            self.callback_handler.on_push_begin(self.args, self.state, self.control)
            message = f"Training in progress, step {self.state.global_step}"
            self._upload(checkpoint_folder, message).add_done_callback(_report_failure)

    def _finish_current_push(self) -> None:
        if self.last_upload is not None:
            wait([self.last_upload])

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card_options: Any,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Saves to `output_dir`, and uploads the checkpoint. Every rank calls this, and the first uploads."""
        metadata = _card_metadata(card_options)
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if self.repository is None or token is not None or private is not None:
            self._finish_current_push()
            self.init_hf_repo(token, private)
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        upload = self._upload(self.args.output_dir, commit_message or "End of training", revision, metadata)
        if not blocking:
            return upload
        try:
            commit = upload.result()
        except Exception as error:  # The client's network errors share no base class with its others.
            raise OSError(f"The model is saved in {self.args.output_dir}, but its upload failed. {error}") from error
        logger.info("Pushed the model: %s", commit.commit_url)
        return commit
