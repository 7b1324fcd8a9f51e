from html.parser import HTMLParser

from tests import tiny


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_it_explains_every_kind_and_needs_no_other_file(trained):
    page = Page(trained("separate") / "report.html")
    titles = ["Scores", "Loss", "Validation pearson", "True (rows) and predicted (columns)", "By label"]
    titles += ["Predicted against true scores", "F1 against the no-answer threshold", "The most confident mistakes"]
    assert [title for title in titles if title not in page.texts] == []
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"src", "href"}


def test_users_text_stays_text_and_the_matrix_counts_every_row(cli, encoder_folder, tmp_path):
    labels, text = ["</svg><script>x()</script>", '"><img src=x onerror=y()>'], "<b>the soup</b> & {{ 7 * 7 }}"
    file = tiny.write_csv(tmp_path / "rows.csv", [{"text": text, "label": labels[number < 3]} for number in range(8)])
    flags = [
        "--train_file",
        file,
        "--validation_file",
        file,
        "--model_name_or_path",
        encoder_folder(),
        "--max_steps",
        9,
    ]
    assert cli("train", *flags, "--output_dir", tmp_path / "out").status == 0
    page = Page(tmp_path / "out" / "report.html")
    assert not page.tags & {"script", "img", "b"}
    assert page.texts.count(text) == 3
    assert {f"{labels[0]} taken for {labels[0]}: 5", f"{labels[1]} taken for {labels[0]}: 3"} <= set(page.texts)
