"""Writing README.md without losing what a user put in it."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from huggingface_hub.repocard import REGEX_YAML_BLOCK, RepoCard
from huggingface_hub.utils import yaml_dump

from .model_card import card_body, card_metadata

logger = logging.getLogger(__name__)

CARD, SPARE_CARD = "README.md", "README.generated.md"
_OUR_KEYS = ("library_name", "pipeline_tag", "base_model", "model-index")
_FOOTER = "<!-- Written by hf_unify, which keeps a card that has been edited. {} -->"
_FOOTER_AT_END = re.compile(re.escape(_FOOTER).replace(r"\{\}", r"(\w+)") + r"\s*\Z")


@dataclass
class Card:
    """A card ends in a checksum of the parts that we wrote. Other metadata, such as a licence, is the user's."""

    metadata: dict[str, Any]
    body: str
    saved_checksum: str | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        """An empty card where there is no file."""
        text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
        try:
            card = RepoCard(text) if REGEX_YAML_BLOCK.search(text) else None
        except Exception:  # Whatever the YAML parser cannot read, a user wrote.
            card = None
        metadata, body = ({}, text) if card is None else (card.data.to_dict(), card.text)
        footer = _FOOTER_AT_END.search(body)
        return cls(metadata, body[: footer.start()] if footer else body, footer[1] if footer else None)

    @property
    def checksum(self) -> str:
        ours = json.dumps([self.body.strip(), *map(self.metadata.get, _OUR_KEYS)], sort_keys=True, default=str)
        return sha256(ours.encode()).hexdigest()[:16]

    @property
    def is_edited(self) -> bool:
        return self.checksum not in (self.saved_checksum, Card({}, "").checksum)

    def write(self, path: Path) -> None:
        metadata = yaml_dump(self.metadata, sort_keys=False)
        path.write_text(f"---\n{metadata}---\n\n{self.body}\n{_FOOTER.format(self.checksum)}\n", encoding="utf-8")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def new_card(saved: dict[str, Any], name: str | None, earlier: Sequence[dict[str, Any]]) -> Card:
    """The card for a config.json, with the user's part of `earlier` metadata. The last of those wins."""
    theirs = {key: value for metadata in earlier for key, value in metadata.items() if key not in _OUR_KEYS}
    tags = dict.fromkeys(["hf_unify", *(str(tag) for metadata in earlier for tag in _listed(metadata.get("tags")))])
    return Card(theirs | {"tags": list(tags)} | card_metadata(saved, name), card_body(saved, name))


def write_card(folder: Path, saved: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
    old = Card.read(folder / CARD)
    if old.is_edited:
        logger.warning("The folder's %s is your own, so it is kept. This model's card is %s.", CARD, SPARE_CARD)
    new_card(saved, None, [old.metadata, metadata or {}]).write(folder / (SPARE_CARD if old.is_edited else CARD))
