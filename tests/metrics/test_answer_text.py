import pytest

from hf_unify.metrics.answer_text import exact_and_f1, has_cjk


@pytest.mark.parametrize("characters", [False, True])
@pytest.mark.parametrize(
    ("prediction", "golds", "expected"),
    [
        ("The  Ferry!", ["a ferry"], (1, 1)),
        ("Dock 7", ["Skagen", "from Dock 7"], (0, 0.8)),
        ("dock dock", ["dock"], (0, 2 / 3)),
        ("north-east", ["northeast"], (1, 1)),
        ("“Skagen”", ["Skagen"], (0, 0)),
        ("theatre", ["atre"], (0, 0)),
        ("", ["Skagen"], (0, 0)),
        ("", ["the", "Skagen"], (0, 0)),
        ("", [], (1, 1)),
        ("the", [], (1, 1)),
        ("Skagen", [], (0, 0)),
    ],
)
def test_english_follows_the_official_rules(prediction, golds, expected, characters):
    assert exact_and_f1(prediction, golds, characters) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "gold", "expected"),
    [
        ("北京", "北京大学", (0, 2 / 3)),
        ("「大阪」。", "大阪", (1, 1)),
        ("タワー", "東京タワー", (0, 0.75)),
        ("2008年", "2008 年", (1, 1)),
        ("维生素A", "维生素", (0, 6 / 7)),
    ],
)
def test_chinese_and_japanese_are_scored_by_character_on_request(prediction, gold, expected):
    assert exact_and_f1(prediction, [gold], characters=True) == pytest.approx(expected)
    assert exact_and_f1(prediction, [gold], characters=False) == (0, 0)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["北京大学"], True),
        (["1998", "", "ひらがな"], True),
        (["Skagen", "café", "서울"], False),
        (["The dynasty took the name Great Yuan (大元) in 1271."], False),
        (["大元", *["Skagen"] * 99], False),
        ([], False),
    ],
)
def test_has_cjk(texts, expected):
    assert has_cjk(iter(texts)) is expected


def test_the_chinese_names_in_squad_do_not_make_it_chinese(squad_questions):
    golds = [gold for question in squad_questions for gold in question["golds"]]
    assert not has_cjk(golds)
    assert not has_cjk(question["context"] for question in squad_questions)
