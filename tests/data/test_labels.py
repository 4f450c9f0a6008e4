"""Labels agree across machines, and nothing else passes for one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedp2p.data.labels import canonical_label, parse_label_map, parse_labels
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import BadInput


def labelled(labels):
    return "text,label\n" + "".join(f"some words,{label}\n" for label in labels)


@pytest.mark.parametrize(
    ("label", "spellings"),
    [
        ("not spam", ["Not Spam", " NOT  spam ", "not\u00a0spam\u200b", "Not spam."]),
        ("1", ["1.0", "+1", "01", "1,0", "1.000e+00", "1E+00", "\uff11"]),
        ("-1", ["-1.0", "\u22121"]),
        ("0", ["-0.0", "00"]),
        ("café", ["cafe\u0301", "CAFÉ"]),
        ("1.10", ["1.10"]),
        ("10", ["10", "10.0"]),
    ],
)
def test_spellings_of_a_label_agree(label, spellings):
    assert {canonical_label(spelling) for spelling in spellings} == {label}


@settings(derandomize=True, database=None, deadline=None)
@given(st.text() | st.text("01.,-+e aİß\u0301\u200b"))
def test_a_canonical_label_stays_as_it_is(raw):
    assert canonical_label(canonical_label(raw)) == canonical_label(raw)


def test_flags_are_parsed_to_canonical_labels():
    assert parse_labels('Spam, ham,"a, b",HAM,') == ("a, b", "ham", "spam")
    assert parse_label_map("4.0=0, Bad = 1,<=50K=low") == {"4": "0", "bad": "1", "<=50k": "low"}


@pytest.mark.parametrize("text", ["", "a", "a=", "=b", "a=b,A=c", "a=" + "x" * 101])
def test_a_wrong_label_map_is_refused(text):
    with pytest.raises(BadInput, match="--label-map"):
        parse_label_map(text)


@pytest.mark.parametrize("text", [" , ", "x" * 101, ",".join(map(str, range(201)))])
def test_a_wrong_label_list_is_refused(text):
    with pytest.raises(BadInput, match="--labels"):
        parse_labels(text)


def test_labels_are_mapped_once_and_then_filtered_and_drops_are_counted(save):
    files = [save(labelled("0421"), "a.csv"), save("target,tweet\n0,\n,no label here\n4,fine\n", "b.csv")]
    dataset = read_dataset(files, Reading(label_map={"4": "0", "0": "1"}, labels=("0", "1")))
    assert dataset.labels == ["1", "0", "1", "0"]
    assert dataset.dropped == {"label not in --labels": 1, "no label": 1, "no text": 1}


def test_na_is_a_missing_value_among_numbers_and_a_label_among_words(read):
    assert [label for _, label in read(labelled(["1", "NA", "#DIV/0!", "0"]))] == ["1", "0"]
    assert [label for _, label in read(labelled(["EU", "NA", "None", "#N/A"]))] == ["eu", "na", "none"]


def test_a_file_may_hold_one_class(read):
    assert len(read(labelled("a" * 30))) == 30


def test_no_usable_row_is_an_error_with_the_reasons(refusal):
    assert "label not in --labels: 2" in refusal(labelled("ab"), labels=("c", "d"))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (range(1000, 1020), "ids"),
        ([f"secret-{n % 300}" for n in range(3000)], "ids"),
        ([n % 40 / 41 for n in range(400)], "continuous scores"),
        ([f"my secret is number {n}" for n in range(3)], "free text"),
        (["a", "a", "secret" * 20], "over 100 characters"),
    ],
)
def test_other_values_do_not_pass_for_labels(refusal, labels, cause):
    message = refusal(labelled(labels))
    assert cause in message
    assert "--label-column" in message
    assert "secret" not in message


def test_listing_the_labels_vouches_for_them(read):
    labels = tuple(f"class {n}" for n in range(20))
    assert len(read(labelled(labels), labels=labels)) == 20


def test_half_stars_are_labels(read):
    assert len(read(labelled([n % 10 / 2 for n in range(100)]))) == 100


def test_the_label_limit_covers_all_files_together(save):
    files = [save(labelled([start + n % 150 for n in range(600)]), f"{start}.csv") for start in (0, 150)]
    with pytest.raises(BadInput, match="over 200 labels"):
        read_dataset(files, Reading())
