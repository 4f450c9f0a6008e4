"""Headers and columns are recognised, or the message names the flag that settles them."""

import pytest

from fedp2p.data.reading import Reading, read_dataset, read_texts
from fedp2p.errors import BadInput

ROWS = [(f"my secret order number {n} has not come", ("late", "feedback")[n % 2]) for n in range(12)]
LINK = "https://example.org/a/very/long/path/that/is/longer/than/any/of/the/texts/in/this/file"


def table(header, line):
    lines = [line.format(text=text, label=label, n=n) for n, (text, label) in enumerate(ROWS)]
    return "\n".join([header, *lines] if header else lines)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        (None, "{text},{label}"),
        (None, "{label}\t{text}"),
        (None, "{text};{label}"),
        (None, "{n},2024-01-0{n} 10:00 PM," + LINK + "{n},{label},{text}"),
        ("0,1", "{text},{label}"),
        ("Anliegen,Urteil", "{text},{label}"),
        ("Export\n\nAnliegen,Urteil", "{text},{label}"),
        ("Nr,What can we help with?,Urteil", "{n},{text},{label}"),
        ("tweet,words,class", LINK + "{n},{text},{label}"),
        ("text_id,Ticket Text,Gold Label,label_confidence", "t{n},{text},{label},0.{n}"),
        ("description,text,category,label", "other words {n},{text},x,{label}"),
        ("text, label", '"{text}", {label}'),
    ],
)
def test_columns_are_recognised(read, header, line):
    assert read(table(header, line)) == ROWS


def test_a_first_row_that_sounds_like_a_header_is_kept(read):
    assert len(read("great review,feedback\n" + table(None, "{text},{label}"))) == 13


def test_a_first_row_with_a_missing_label_is_not_a_header(read):
    assert (
        read("secret one,NA\nsecret two,1\nsecret three,1\nsecret four,1\n", labels=("na", "1"))[0][1] == "na"
    )


@pytest.mark.parametrize(
    ("header", "line", "flag", "settled"),
    [
        ("a,b,label", "{text},{text} too,{label}", "--text-column", {"text_column": "A"}),
        (None, "{text},{text} too,{label}", "--text-column", {"text_column": "1"}),
        ("text,a,b", "{text},{label},web", "--label-column", {"label_column": "a"}),
        (None, "{text},{label},web", "--label-column", {"label_column": "column 2"}),
        ("text,label,label", "{text},{label},x", "--label-column", {"label_column": "2"}),
        (
            "What is your secret?,Urteil",
            "{text},{label}",
            "could be a header",
            {"text_column": "what is your secret?", "label_column": "urteil"},
        ),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, refusal, header, line, flag, settled):
    message = refusal(table(header, line))
    assert flag in message
    assert "secret" not in message
    assert read(table(header, line), **settled) == ROWS


def test_column_numbers_make_a_doubtful_first_row_data(read):
    content = "a text with a rare label,rare\n" + table(None, "{text},{label}")
    assert read(content, text_column="1", label_column="2")[0] == ("a text with a rare label", "rare")


@pytest.mark.parametrize("header", ["text,label", "url,label", None])
def test_links_are_never_taken_for_the_text(refusal, header):
    assert "no column seems to hold text" in refusal(table(header, LINK + "{n},{label}"))


def test_an_unknown_column_lists_names_only_from_a_sure_header(refusal):
    assert refusal(table("text,label", "{text},{label}"), text_column="body").endswith("one of: text, label")
    assert refusal(table(None, "{text},{label}"), text_column="body").endswith("one of: 1, 2")


def test_text_columns_are_joined_unless_one_has_that_very_name(read):
    content = 'a,b,"b,a",label\nfirst,second,third,x\n,alone,third,x\n'
    assert read(content, text_column="a, b") == read(content, text_column="1,2")
    assert read(content, text_column="a,b") == [("first second", "x"), ("alone", "x")]
    assert read(content, text_column="b,a")[0] == ("third", "x")


@pytest.mark.parametrize(
    ("header", "line", "warning", "settled"),
    [
        ("subject,body,label", "Order {n},{text},{label}", '"subject,body"', {"text_column": "body"}),
        (None, "{label},About my order {n} again,{text} {text} {text}", '"2,3"', {"text_column": "3"}),
        ("text,category,topic", "{text},{label},{label}", '"topic" could be', {"label_column": "category"}),
    ],
)
def test_a_column_that_was_passed_over_is_named_until_a_flag_settles_it(save, header, line, warning, settled):
    path = save(table(header, line))
    (said,) = read_dataset([path], Reading()).warnings
    assert warning in said and "secret" not in said
    assert not read_dataset([path], Reading(**settled)).warnings


def test_text_that_spilled_into_the_next_column_is_reported_with_its_lines(save):
    path = save(table("v1,v2,,", "{label},{text},,") + "\nlate,Hello,the secret rest,")
    (warning,) = read_dataset([path], Reading()).warnings
    assert "on line 14," in warning and "--text-column 2,3" in warning and "secret" not in warning
    assert read_dataset([path], Reading("2,3")).texts[-2:] == [ROWS[-1][0], "Hello the secret rest"]


def test_rows_keep_their_line_numbers_and_chosen_cells(save):
    rows = read_dataset([save('ID,text,label\n7,"a\nb",x\n8,,x\n9,c,x\n')], Reading(keep="id"))
    assert (list(rows.positions), rows.kept, rows.kept_names) == ([2, 5], [("7",), ("9",)], ("ID",))


def test_one_column_cannot_be_both(refusal):
    assert "same column" in refusal(
        table("text,label", "{text},{label}"), text_column="1", label_column="text"
    )


def test_a_file_without_labels_says_so(refusal):
    assert "add a label column" in refusal(table("text", "{text}"))


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id,text\n1,one thing\n2,\n\n3,NA\n", ["one thing", "", "NA"]),
        ("text\nwell, one\n\nso, two\n\n", ["well, one", "", "so, two"]),
        ('Text\n"well, one"\n""\n"two\nlines"\n', ["well, one", "", "two\nlines"]),
        (
            'first of all\nwell, second\n"Third" she said\n',
            ["first of all", "well, second", '"Third" she said'],
        ),
        ("just this", ["just this"]),
        ('{"text": "one"}\n{"text": null}\n{"text": "three"}\n{"text": ""}', ["one", "", "three", ""]),
        (table(None, "{text},{label}"), [text for text, _ in ROWS]),
    ],
)
def test_texts_to_classify_need_no_label_and_keep_their_places(save, content, texts):
    assert read_texts(save(content), None) == texts


def test_lines_of_prose_are_not_cut_at_their_commas(save):
    with pytest.raises(BadInput, match="--text-column"):
        read_texts(save("Hi, my parcel has not come at all\nOh, the app crashes when I open it\n"), None)
