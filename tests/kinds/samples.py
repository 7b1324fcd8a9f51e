"""For each kind, rows that a tiny encoder can learn, and the keys of a task on them."""

import random

from tests import tiny


def tagged_rows(count, seed=0):
    """A place is one word, and a dish is a mood and a food."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        parts = [[(word, "O")] for word in draw.choices(tiny.FILLER, k=draw.randint(2, 8))]
        parts += [[(draw.choice(tiny.PLACES), "B-place")]] * (number % 4 > 0)
        parts += [[(draw.choice(list(tiny.MOODS)), "B-dish"), (draw.choice(tiny.TOPICS["food"]), "I-dish")]] * (
            number % 2
        )
        draw.shuffle(parts)
        tokens, tags = zip(*(word for part in parts for word in part), (".", "O"), strict=True)
        rows.append({"tokens": list(tokens), "tags": list(tags)})
    return rows


def choice_rows(count, seed=0):
    """The right candidate is the food, among two to five."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        choices = draw.sample([*tiny.TOPICS["sport"], *tiny.TOPICS["travel"]], draw.randint(1, 4))
        choices.insert(label := draw.randint(0, len(choices)), draw.choice(tiny.TOPICS["food"]))
        rows.append({"question": " ".join(draw.choices(tiny.FILLER, k=5)), "choices": choices, "label": label})
    return rows


SAMPLES = {
    **{task.kind: (tiny.sentence_rows, task.to_dict()) for task in tiny.sentence_tasks()},
    "span": (tiny.span_rows, {}),
    "tagging": (tagged_rows, {}),
    "multiple_choice": (choice_rows, {}),
}
