"""Prints what the demo's model makes of tickets that it has not seen."""

import csv
import sys
from pathlib import Path

from transformers.utils import logging

from hf_unify import Predictor

logging.disable_progress_bar()
predictor = Predictor.from_pretrained(sys.argv[1])
with open(Path(__file__).with_name("new_tickets.csv"), encoding="utf-8", newline="") as file:
    texts = [row["text"] for row in csv.DictReader(file)]

for text, answers in zip(texts, predictor.predict_tasks(["team", "urgent", "frustration"], texts), strict=True):
    team, urgent, frustration = (record["prediction"] for record in answers.values())
    print(f"\n{text}\n  team: {team}   urgent: {urgent}   frustration: {frustration:.1f} of 4")

pair = ("How do I get a copy of last month's invoice?", "Where can I download my previous bill?")
[answer] = predictor.predict("duplicate", [pair])
print(f"\n{pair[0]}\n{pair[1]}\n  duplicate: {answer['prediction']}")
