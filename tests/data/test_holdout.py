"""Which rows validate: near-copies, groups, templates, and what may move a row."""

import json
from dataclasses import replace
from random import Random
from string import ascii_lowercase

import numpy as np
import pytest

from fedp2p.cli.main import run_command
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.data import near_copies
from fedp2p.data.dataset import SAMPLE_TRAIN, Dataset
from fedp2p.data.extra import with_extra
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, dataset_from_rows, read_dataset
from fedp2p.errors import BadInput
from fedp2p.storage.sources import read_sources, write_sources
from tests.cli.peer_flags import configured

TICKETS = read_dataset([SAMPLE_TRAIN], Reading())
NOTICE = (
    " This message is confidential and meant only for its addressee. If you got it in error, delete it and "
    "tell the sender at once. Our terms of business apply to every order, and can be read on our website."
)
CHANGES = {
    "a number": lambda text, n: f"{text} (ticket {977 * n + len(text)})",
    "a greeting": lambda text, n: f"{['Hi,', 'Hello team,', 'Good morning.', 'Dear all,', ''][n]} {text}",
    "a slip": lambda text, n: text[: 5 * n + 1] + text[5 * n + 2 :],
    "a slip, and one long signature": lambda text, n: text[: 5 * n + 1] + text[5 * n + 2 :] + NOTICE,
    "no spaces": lambda text, n: "".join(chr(0x4E00 + ord(one)) for one in text) + chr(0x5000 + n),
}


def words(seed, count=8):
    random = Random(seed)
    return " ".join("".join(random.choices(ascii_lowercase, k=5)) for _ in range(count))


def of(texts, groups=()):
    return Dataset(list(texts), ["a"] * len(texts), groups=groups)


def held(rows, **how):
    training, validation = split_for_validation(rows, **how)
    assert sorted([*training, *validation]) == list(range(len(rows.texts)))
    return np.isin(np.arange(len(rows.texts)), validation)


def customers(change=CHANGES["a greeting"]):
    return of([change(text, n) for text in TICKETS.texts[:300:2] for n in range(5)])


def straddling(mask):
    return int(np.ptp(mask.reshape(-1, 5).astype(int), axis=1).sum())


@pytest.mark.parametrize("change", CHANGES)
def test_near_copies_fall_on_one_side(change):
    rows = customers(CHANGES[change])
    assert straddling(held(rows, private=True)) > 30  # as by each text's own hash
    assert straddling(held(rows)) == 0
    assert 0.04 < held(rows).mean() < 0.17


def test_shared_greetings_do_not_hide_the_near_copies_of_short_texts():
    openings = [
        "Good morning,",
        "Hello support team,",
        "Dear sir or madam,",
        "Sorry to bother you,",
        "Hi there,",
    ]
    assert straddling(held(of([f"{one} {words(seed, 3)}" for seed in range(150) for one in openings]))) <= 2


def test_texts_that_are_no_near_copies_keep_the_side_of_their_own_hash():
    texts = [words(seed) for seed in range(500)]
    assert held(of(texts)).tolist() == [text_hash(text) % 10 == 0 for text in texts]
    assert 0.08 < held(TICKETS).mean() < 0.12


def test_a_template_is_split_by_its_texts_and_keeps_copies_together():
    mask = held(of([f"note {n}" for n in range(2_000)] + [f" NOTE, {n}!" for n in range(2_000)]))
    assert 300 < mask.sum() < 500
    assert (mask[:2_000] == mask[2_000:]).all()


def test_a_chain_of_small_steps_leaves_rows_on_both_sides():
    chain = words(0, 620).split()
    assert 0.05 < held(of([" ".join(chain[n : n + 20]) for n in range(600)])).mean() < 0.15


@pytest.mark.parametrize("templates", [1, 3, 6, 12])
@pytest.mark.parametrize("own_labels", [False, True])
def test_a_few_templates_leave_rows_on_both_sides(templates, own_labels):
    for seed in range(10):
        texts = [f"{words(100 * seed + one)} {n}" for one in range(templates) for n in range(10)]
        rows = Dataset(texts, [text[:5] if own_labels else "a" for text in texts])
        mask = held(rows)
        assert mask.any() == held(rows, private=True).any()
        assert set(np.array(rows.labels)[~mask]) == set(rows.labels)


def test_every_label_keeps_a_training_row():
    texts = [f"note {n}" for n in range(100)]
    assert not held(Dataset(texts, texts)).any()


def test_neither_the_order_nor_unrelated_new_rows_move_a_row():
    rows = customers()
    order = Random(0).sample(range(750), 750)
    assert (held(rows.select(order)) == held(rows)[order]).all()
    assert (held(of([words(seed) for seed in range(100)] + rows.texts))[100:] == held(rows)).all()


def test_the_work_grows_with_the_rows_and_not_with_their_pairs(monkeypatch):
    compared, count = [], np.count_nonzero
    monkeypatch.setattr(
        np, "count_nonzero", lambda same, **how: compared.append(len(same)) or count(same, **how)
    )
    held(of([f"your order {n} has been sent" for n in range(5_000)]))
    assert 0 < sum(compared) <= 5_000 * near_copies.ORDERS * len(near_copies.TRIES) + 100


@pytest.mark.parametrize("private", [False, True])
def test_a_groups_rows_stay_together_whatever_they_say(private):
    texts = [words(seed) if seed % 5 else "thanks" for seed in range(750)]  # which links every customer
    mask = held(of(texts, [f"c{row // 5}" for row in range(750)]), private=private)
    assert straddling(mask) == 0
    assert 0.04 < mask.mean() < 0.17


def test_near_copies_stay_together_across_groups_and_where_the_cell_is_empty():
    rows = replace(customers(), groups=[f"c{row}" if row % 2 else "" for row in range(750)])
    assert straddling(held(rows)) == 0


def test_under_epsilon_no_row_moves_another():
    rows = replace(customers(), groups=[f"c{row // 3}" if row % 7 else "" for row in range(750)])
    assert held(rows, private=True).tolist() == [
        held(rows.select([row]), private=True)[0] for row in range(750)
    ]


def test_a_group_with_most_rows_trains():
    name = next(name for n in range(100) if text_hash(name := f"guest {n}") % 10 == 0)
    mask = held(of([words(seed) for seed in range(500)], [name] * 300 + [f"c{n}" for n in range(200)]))
    assert not mask[:300].any() and mask[300:].any()


def test_extra_rows_that_nearly_copy_validation_rows_are_not_trained_on():
    own = of([words(seed) for seed in range(200)])
    training, validation = split_for_validation(with_extra(own, of([f"Hi, {text}" for text in own.texts])))
    assert validation.tolist() == np.flatnonzero(held(own)).tolist()
    assert training.tolist() == np.flatnonzero(np.tile(~held(own), 2)).tolist()


def test_versions_are_tried_on_the_rows_that_validate():
    rows = customers()
    assert sorted(OwnRows(rows).for_trials().texts) == sorted(np.array(rows.texts)[held(rows)])


GROUPS = [f"c{row // 5}" for row in range(100)]
RECORDS = [{"who": who, "said": words(row), "kind": "ab"[row % 2]} for row, who in enumerate(GROUPS)]


@pytest.fixture
def file(tmp_path):
    """Both `who` and `kind` repeat, so only the flag tells which is the label."""
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    return tmp_path / "rows.jsonl"


def test_the_flag_works_for_a_peer_whose_test_file_lacks_the_column(file, tmp_path):
    _, settings = configured(f"--data={file}", f"--test={SAMPLE_TRAIN}", "--group-column=Who")
    rows = OwnRows.read(settings, private=False)
    assert (rows.dataset.groups, rows.dataset.label_column, rows.test.groups) == (GROUPS, "kind", ())
    write_sources(tmp_path, settings.data, settings.reading)
    saved = read_sources(tmp_path)
    assert read_dataset(saved.data, saved.reading).groups == GROUPS


def test_a_config_file_gives_one_file_its_group_column(file, tmp_path):
    config = tmp_path / "peer.toml"
    config.write_text(f'data = ["{SAMPLE_TRAIN}", {{ file = "{file.name}", group-column = "who" }}]')
    assert OwnRows.read(configured(f"--config={config}")[1], False).dataset.groups == [""] * 360 + GROUPS


def test_rows_in_memory_and_shards_keep_their_groups(tmp_path):
    rows = dataset_from_rows(
        [*RECORDS, RECORDS[0] | {"who": "=1", "said": "-so"}], Reading(group_column="who")
    )
    shards = write_shards(partition(rows, Split(2), 0), tmp_path)
    again = read_dataset(shards, Reading(group_column="group"))
    assert set(zip(again.texts, again.groups, strict=True)) == set(
        zip(rows.texts, [*GROUPS, "=1"], strict=True)
    )


def test_inspect_counts_the_groups(file, capsys):
    run_command(["inspect", str(file), "--group-column=who", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["groups"] == 20


@pytest.mark.parametrize(
    ("column", "error"), [("whom", 'no column "whom"'), ("who,said", "several"), ("kind", "label's column")]
)
def test_a_wrong_group_column_is_refused(file, column, error):
    with pytest.raises(BadInput, match=error):
        read_dataset([file], Reading(label_column="kind", group_column=column))
