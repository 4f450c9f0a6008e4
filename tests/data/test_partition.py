"""Splits lose no row, and shards read back as they were written."""

import csv
import io
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedp2p.data.dataset import Dataset
from fedp2p.data.formats.csv_writer import write_csv
from fedp2p.data.partition import KINDS, Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import BadInput

seeded = settings(derandomize=True, database=None, deadline=None)


def dataset(**counts):
    labels = [label for label, count in counts.items() for _ in range(count)]
    return Dataset([f"row {n}" for n in range(len(labels))], labels)


def pairs(*datasets):
    return [pair for each in datasets for pair in zip(each.texts, each.labels, strict=True)]


@seeded
@given(
    st.lists(st.integers(1, 30), min_size=3, max_size=3),
    st.sampled_from(KINDS),
    st.sampled_from([1e-300, 0.01, 0.5, 100.0]),
    st.data(),
)
def test_every_row_lands_in_exactly_one_shard_and_none_is_empty(counts, kind, alpha, data):
    whole = dataset(**dict(zip("abc", counts, strict=True)))
    peers = data.draw(st.integers(3, sum(counts)))
    shards = partition(whole, Split(peers, kind, alpha), seed=data.draw(st.integers(0, 99)))
    assert len(shards) == peers
    assert all(shard.texts for shard in shards)
    assert Counter(pairs(*shards)) == Counter(pairs(whole))


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_decides_the_split_and_one_peer_gets_the_pooled_rows(kind):
    whole = dataset(a=50, b=50)
    assert partition(whole, Split(4, kind), 1) == partition(whole, Split(4, kind), 1)
    assert partition(whole, Split(4, kind), 1) != partition(whole, Split(4, kind), 2)
    assert partition(whole, Split(1, kind), 1) == [whole]


def test_one_class_gives_labels_peers_in_proportion():
    shards = partition(dataset(a=730, b=270), Split(10, "one-class"), 0)
    assert [set(shard.labels) for shard in shards] == [{"a"}] * 7 + [{"b"}] * 3


def test_shards_are_whole_runs_of_one_label():
    for shard in partition(dataset(a=60, b=40), Split(5, "shards", shard_size=10), 0):
        assert len(shard.labels) == 20
        assert shard.labels.count("a") % 10 == 0


def test_a_smaller_alpha_skews_more():
    def skew(alpha):
        shards = partition(dataset(a=500, b=500), Split(5, "dirichlet", alpha), 0)
        return sum(abs(shard.labels.count("a") - shard.labels.count("b")) for shard in shards)

    assert skew(1000) < 100 < 500 < skew(0.05)


@pytest.mark.parametrize(
    ("split", "remedy"),
    [
        ((0,), "--peers"),
        ((10,), "--peers 9 or fewer"),
        ((2, "one-class"), "--peers 3 or more"),
        ((2, "dirichlet", float("nan")), "--alpha"),
        ((3, "shards", 0.5, 5), "--shard-size 3 or less"),
        ((3, "shards", 0.5, 0), "--shard-size"),
    ],
)
def test_an_impossible_split_names_the_remedy(split, remedy):
    with pytest.raises(BadInput, match=remedy):
        partition(dataset(a=3, b=3, c=3), Split(*split), 0)


AWKWARD = [
    "=",
    "'",
    "-",
    "@",
    "\t",
    "\r",
    "\n",
    '"',
    ",",
    ";",
    " ",
    "a",
    ",a",
    "1",
    "Total",
    "https://x.y",
    "é",
]


@seeded
@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from(AWKWARD)).map("".join).filter(str.strip),
            st.sampled_from(["a", "-1", "1", "na", "=x", "label", "one of four words"]),
        ),
        min_size=1,
    )
)
def test_a_shard_reads_back_exactly(tmp_path_factory, rows):
    shard = Dataset([text for text, _ in rows], [label for _, label in rows])
    paths = write_shards([shard], tmp_path_factory.getbasetemp() / "round-trip")
    assert read_dataset(paths, Reading()) == shard


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@sum(a1)", "\t=1", "\r=1", " =1"])
def test_a_formula_is_written_as_text(text):
    stream = io.StringIO(newline="")
    write_csv(stream, [text, "label", "score"], [(text, "-1", 0.5)])
    stream.seek(0)
    assert list(csv.reader(stream)) == [[f"'{text}", "label", "score"], [f"'{text}", "-1", "0.5"]]


def test_a_file_from_r_is_not_taken_for_a_shard(read):
    assert read('"text","label"\n" kept ",1\n"unlabelled",NA\n') == [("kept", "1")]


def test_apostrophes_in_other_peoples_files_are_kept(read):
    assert read("text,label\n'@home' he said,a\n") == [("'@home' he said", "a")]
