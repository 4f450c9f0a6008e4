import pytest

from fedp2p.daemon.startup import acquire
from fedp2p.data.dataset import Dataset
from fedp2p.data.extra import deal_extra, read_extra, with_extra
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.reading import Reading
from fedp2p.errors import BadInput
from fedp2p.experiment.definition import read_definition
from fedp2p.experiment.grid import expand
from fedp2p.experiment.inputs import Files, gather
from tests.cli.peer_flags import configured
from tests.harness.federation import TINY_MODEL


@pytest.fixture
def file(tmp_path):
    rows = ["a fine day,4", "a grim day,0", "just a day,2", "What a week!,4", "grim again,0", "a day again,2"]
    (tmp_path / "extra.csv").write_text("\n".join(["text,label", *rows]))
    return tmp_path / "extra.csv"


def test_only_mapped_rows_are_used_even_if_another_label_has_a_wanted_name(file):
    extra = read_extra(file, Reading(label_map={"4": "0"}), [])
    assert (extra.texts, extra.labels) == (["a fine day", "What a week!"], ["0", "0"])


def test_a_copy_of_an_own_text_is_left_out(file):
    extra = read_extra(file, Reading(label_map={"4": "0", "0": "1"}), ["what a  week"])
    assert (extra.texts, extra.labels) == (["a fine day", "a grim day", "grim again"], ["0", "1", "1"])


@pytest.mark.parametrize(
    ("label_map", "message"),
    [({"5": "0"}, "no row labelled 5: .* 0, 2, 4"), ({"4": "x"}, "gives x: use 0, 1")],
)
def test_a_map_that_fits_neither_side_is_refused(label_map, message, file):
    with pytest.raises(BadInput, match=message):
        read_extra(file, Reading(label_map=label_map, labels=("0", "1")), [])


@pytest.mark.parametrize("flags", [["--data=a", "--extra=b"], ["--extra=b", "--extra-label-map=0=1"]])
def test_extra_rows_need_a_map_and_rows_of_ones_own(flags):
    with pytest.raises(BadInput, match="give all three"):
        configured(*flags)


def numbered(word, label):
    return Dataset([f"{word} {number}" for number in range(200)], [label] * 200)


def test_extra_rows_never_enter_validation():
    own = numbered("own", "a")
    rows = with_extra(own, numbered("extra", "a"))
    assert split_for_validation(Dataset(rows.texts, rows.labels))[1].max() >= 200  # as they would
    training, validation = split_for_validation(rows)
    assert validation.tolist() == split_for_validation(own)[1].tolist()
    assert len(training) + len(validation) == 400


def test_dealt_rows_keep_a_split_skewed():
    shards = [numbered("one", "a"), numbered("two", "b"), numbered("three", "b")]
    hands = deal_extra(with_extra(numbered("x", "a"), numbered("y", "b")), shards, seed=0)
    assert [set(hand.labels) for hand in hands] == [{"a"}, {"b"}, {"b"}]
    assert sum(len(hand.texts) for hand in hands) == 400


NOTES = [f"note {number}" for number in range(60)]
NEVER_HELD_BACK = [text for text in NOTES if text_hash(text) % 10]


@pytest.fixture
def notes(tmp_path):
    """The own and the test rows each copy some of the extra ones."""
    for name, texts in {"own": NOTES[:20], "test": NOTES[20:40], "extra": NOTES}.items():
        rows = [f"{text},{'ab'[number % 2]}" for number, text in enumerate(texts)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["text,label", *rows]))
    return tmp_path


@pytest.mark.parametrize(("flags", "expected"), [([], NOTES[40:]), (["--epsilon=1"], NEVER_HELD_BACK)])
def test_under_epsilon_a_peer_keeps_an_extra_row_by_its_own_text_alone(flags, expected, notes):
    files = [f"--data={notes}/own.csv", f"--test={notes}/test.csv", f"--extra={notes}/extra.csv"]
    rest = [
        "--extra-label-map=a=a,b=b",
        f"--model={TINY_MODEL}",
        "--listen=127.0.0.1:0",
        "--status=127.0.0.1:0",
    ]
    with acquire(*configured(*files, *rest, *flags)) as resources:
        assert resources.rows.dataset.texts[20:] == expected != NOTES


def test_an_experiment_chooses_extra_rows_as_each_cells_peers_would(notes):
    grid = f"[[grid]]\nmodel = '{TINY_MODEL}'\naugmentation = 'more'\npeers = 2\n"
    more = "[augmentations.more]\nfile = 'extra.csv'\nlabel-map = {a = 'a', b = 'b'}\n"
    (notes / "study.toml").write_text(f"{grid}{grid}epsilon = 1\n{more}")
    definition = read_definition(notes / "study.toml")
    cells = [cell for one in expand(definition, notes) for _, cell in one.cells]
    material = gather(definition, Files(notes / "own.csv", notes / "test.csv", None, None), notes, cells)
    assert [extra.texts for extra in material.extras.values() if extra.texts] == [NOTES[40:], NEVER_HELD_BACK]
    assert [source.role for source in material.sources] == ["data", "test", "more"]
