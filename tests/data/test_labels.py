"""Labels agree across machines, and nothing else passes for one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedp2p.data.dataset import Dataset
from fedp2p.data.labels import canonical_label
from fedp2p.data.partition import write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import BadInput


def labelled(labels, header="text,label"):
    return f"{header}\n" + "".join(f"some words {n},{label}\n" for n, label in enumerate(labels))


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


def test_labels_are_mapped_once_and_then_filtered_and_drops_are_counted(save):
    files = [save(labelled("0421"), "a.csv"), save("target,tweet\n0,\n,no label here\n4,fine\n", "b.csv")]
    dataset = read_dataset(files, Reading(label_map={"4": "0", "0": "1"}, labels=("0", "1")))
    assert dataset.labels == ["1", "0", "1", "0"]
    assert dataset.dropped == {"label not in --labels": 1, "no label": 1, "no text": 1}


def test_na_is_a_missing_value_among_numbers_and_a_label_among_words(read):
    assert [label for _, label in read(labelled(["1", "NA", "#DIV/0!", "0"]))] == ["1", "0"]
    assert [label for _, label in read(labelled(["EU", "NA", "None", "#N/A"]))] == ["eu", "na", "none"]


@pytest.mark.parametrize("error", ["#SPILL!", "#NV", "#BEZUG!", "#N/D", "#¡VALOR!", "Err:502", "####", "\\N"])
def test_a_spreadsheets_error_is_no_label_but_a_hashtag_is(read, error):
    assert [label for _, label in read(labelled(["#metoo", error, "c#"]))] == ["#metoo", "c#"]


@pytest.mark.parametrize("rare", ["Lost Or Stolen Phone", "transfer not received by recipient", " Latte"])
def test_a_label_with_one_row_is_read(read, rare):
    assert read(labelled(["late", "late", "lost", "lost", rare]))[-1][1] == rare.strip().lower()


@pytest.mark.parametrize("line", ["Hello, Secret", "Hello,my secret is that", "late,a secret of four words"])
def test_a_piece_of_a_text_is_not_a_label(refusal, line):
    assert refusal(labelled(["late", "lost"] * 2) + line).startswith("line 6 seems to have text in its label")


def test_a_rare_label_may_stand_beside_another_column_of_labels(read):
    assert len(read(labelled(["late,late", "late,late", "lost,late"], "text,label,guess"))) == 3


def test_a_map_entry_that_matches_nothing_in_any_file_gets_a_warning(save):
    files = [save(labelled(["billing"] * 2), "a.csv"), save(labelled(["late"] * 2), "b.csv")]
    assert not read_dataset(files, Reading(label_map={"billing": "a", "late": "b"})).warnings
    assert read_dataset(files, Reading(label_map={"biling": "a", "late": "b"})).warnings == (
        '--label-map renames "biling", which no row has; did you mean "billing"?',
    )


def test_listed_labels_match_however_their_words_are_joined(read):
    assert read(labelled(["card_linking", "other"]), labels=("card linking",))[0][1] == "card_linking"


def test_a_file_may_hold_one_class(read):
    assert len(read(labelled("a" * 30))) == 30


def test_no_usable_row_is_an_error_with_the_reasons(refusal):
    assert "label not in --labels: 2" in refusal(labelled("ab"), labels=("c", "d"))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (range(1000, 1020), "ids"),
        ([f"secret-{n}" for n in range(300)], "ids"),
        ([f"my secret is number {n % 300}" for n in range(600)], "free text"),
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
    files = [save(labelled([start + n % 1001 for n in range(2002)]), f"{start}.csv") for start in (0, 1000)]
    with pytest.raises(BadInput, match="2,001 labels, and the limit is 2,000"):
        read_dataset(files, Reading())


def repeated(values, times=3):
    return [f"secret-{n % values}" for n in range(times * values)]


def test_the_most_labels_are_read_and_one_more_is_refused(read, refusal):
    assert len({label for _, label in read(labelled(repeated(2000, 2)))}) == 2000
    assert refusal(labelled(repeated(2001, 2))).startswith("there are 2,001 labels, and the limit is 2,000")


@pytest.mark.parametrize(
    ("header", "flags"),
    [("text,Category_ID", {}), ("text,intent", {}), ("text,product", {"label_column": "product"})],
)
def test_many_values_are_labels_if_the_header_or_the_user_says_so(read, header, flags):
    assert len(read(labelled(repeated(201), header), **flags)) == 603


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("text,customer", {}),
        ("text,target", {}),
        ("text,user_id", {"label_column": "user_id"}),
        ("text,comment", {"label_column": "2"}),
    ],
)
def test_many_values_are_not_taken_for_labels_because_they_repeat(read, refusal, header, flags):
    assert len(read(labelled(repeated(200), header), **flags)) == 600
    message = refusal(labelled(repeated(201), header), **flags)
    assert "could be ids" in message and "secret" not in message


def test_texts_under_the_header_of_the_labels_are_refused(refusal):
    swapped = "text,label\n" + "".join(f"{'ab'[n % 2]},{text}\n" for n, text in enumerate(repeated(300)))
    assert "free text" in refusal(swapped)


def test_a_shard_of_many_labels_may_hold_most_once_but_not_all(tmp_path):
    texts = [f"some words {n}" for n in range(300)]
    sparse, ids = write_shards(
        [Dataset(texts, repeated(290)[:300]), Dataset(texts, repeated(300, 1))], tmp_path
    )
    assert len(set(read_dataset([sparse], Reading()).labels)) == 290
    with pytest.raises(BadInput, match="ids"):
        read_dataset([ids], Reading())


def test_rows_to_score_may_hold_each_of_many_known_labels_once(save):
    path = save(labelled(repeated(150, 1)))
    assert len(read_dataset([path], Reading().knowing(repeated(300))).texts) == 150
    with pytest.raises(BadInput, match="ids"):
        read_dataset([path], Reading().knowing(map(str, range(300))))
