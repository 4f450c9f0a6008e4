import gzip
import json
import re
from random import Random

import numpy as np
import pytest

from fedp2p.cli.main import run_command
from fedp2p.daemon.configuration import configure
from fedp2p.daemon.options import PEER
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput
from fedp2p.options.table import checked
from fedp2p.tasks.entities.spans import Span, join_spans, split_spans
from fedp2p.tasks.entities.words import is_inside_word, words
from fedp2p.tasks.rows import read_rows, rows_from_python, sample_rows

ENTITIES = Reading(task="entities")
TEXT = "Acme Ltd ships to Oslo"
SPANS = [[0, 8, "ORG"], [18, 22, "LOC"]]
FOUND = [("Acme Ltd", "org"), ("Oslo", "loc")]
NO_ENTITY = "Nothing here"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def spans(*names, quoted=False, listed=False):
    return [
        dict(zip(names, (start, end, [kind] if listed else kind), strict=True))
        | ({"text": TEXT[start:end]} if quoted else {})
        for start, end, kind in SPANS
    ]


PLAIN = spans("start", "end", "label")
STUDIO = spans("start", "end", "labels", quoted=True, listed=True)


def answer(values, **more):
    return {"result": [{"from_name": "ner", "type": "labels", "value": value} for value in values], **more}


def found(dataset):
    return [
        (text, [(text[start:end], kind) for start, end, kind in split_spans(entry)])
        for text, entry in zip(dataset.texts, dataset.labels, strict=True)
    ]


@pytest.fixture
def save(tmp_path):
    def save(content, name="rows.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def read(save):
    return lambda content, **flags: read_rows([save(content)], Reading(**{"task": "entities", **flags}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No.12b, x_y", ["No", ".", "12", "b", ",", "x", "_", "y"]),
        ("cafe\u0301s\r\n😀😀 née", ["cafe\u0301s", "😀", "😀", "née"]),
        ("हिन्दी 서울에서", ["हिन्दी", "서울에서"]),
        ("abc東京か\u3099ソ", ["abc", "東", "京", "か\u3099", "ソ"]),
    ],
)
def test_words(text, expected):
    assert [text[start:end] for start, end in words(text)] == expected
    inside = {at for start, end in words(text) for at in range(start + 1, end)}
    assert {at for at in range(len(text) + 1) if is_inside_word(text, at)} == inside


def conll(tags, line="{token}\t{tag}\n", between="\n"):
    sentences = [(TEXT, tags), (NO_ENTITY, "O O")]
    return between.join(
        "".join(
            line.format(token=token, tag=tag, number=number)
            for number, (token, tag) in enumerate(zip(text.split(), own.split(), strict=True), 1)
        )
        for text, own in sentences
    )


BIO = "B-ORG I-ORG O O B-LOC"
NEGATIVE = {"text": NO_ENTITY}
FILES = {
    "BIO": conll(BIO),
    "BIOES": conll("B-ORG E-ORG O O S-LOC"),
    "BILOU": conll("B-ORG L-ORG O O U-LOC"),
    "IO": conll("I-ORG I-ORG O O I-LOC"),
    "bare IO": conll("ORG ORG O O LOC"),
    "roles last": conll("ORG-B ORG-I O O LOC-B"),
    "CoNLL-2003": "-DOCSTART- -X- -X- O\n\n" + conll("I-ORG I-ORG O O I-LOC", "{token} NNP I-NP {tag}\n"),
    "numbered": "# id = 1\n" + conll(BIO, "{number}\t{token}\t{tag}\t-\n", "\n\n# text = I\n"),
    "comments in spaces": conll(BIO, "{token} _ _ {tag}\n", "\n# text = I\n# next\n"),
    "tags first": conll(BIO, "{tag}\t{token}\n"),
    "header": "word\tner_tag\n" + conll(BIO),
    "Windows": "\ufeff" + conll(BIO, between="\t\n").replace("\n", "\r\n").rstrip(),
    "UTF-16 in gzip": gzip.compress(conll(BIO).encode("utf-16"), mtime=0),
    "doccano": lines({"id": 1, "text": TEXT, "label": SPANS, "Comments": []}, NEGATIVE | {"label": []}),
    "doccano 1.4": lines({"data": TEXT, "label": SPANS}, {"data": NO_ENTITY, "label": []}),
    "doccano 1.0": lines(
        {
            "text": TEXT,
            "annotations": [one | {"user": 1} for one in spans("start_offset", "end_offset", "label")],
        },
        NEGATIVE | {"annotations": []},
    ),
    "doccano with relations": lines(
        {"text": TEXT, "entities": spans("start_offset", "end_offset", "label"), "relations": []},
        NEGATIVE | {"entities": [], "relations": []},
    ),
    "Prodigy": lines(
        {"text": TEXT, "spans": PLAIN[:1], "answer": "accept", "_input_hash": 1, "_task_hash": 1},
        {"text": "Rejected", "spans": PLAIN[:1], "answer": "reject"},
        {"text": "Ignored", "answer": "ignore"},
        {"text": "One question", "spans": PLAIN[:1], "answer": "accept", "_view_id": "ner"},
        {"text": TEXT, "spans": PLAIN[1:], "answer": "accept", "_input_hash": 1, "_task_hash": 2},
        NEGATIVE | {"answer": "accept", "tokens": [{"text": "Nothing", "start": 0, "end": 7, "id": 0}]},
    ),
    "spaCy's documents": lines(
        {"text": TEXT, "ents": PLAIN, "sents": [{"start": 0, "end": 22}]},
        {"text": "Not annotated"},
        NEGATIVE | {"ents": []},
    ),
    "spaCy's pairs": json.dumps([[TEXT, {"entities": SPANS}], [NO_ENTITY, {"entities": []}]], indent=1),
    "spaCy's pairs in lines": lines([TEXT, {"entities": SPANS}], [NO_ENTITY, {"entities": []}]),
    "spaCy's training format": json.dumps(
        [
            {"id": 0, "paragraphs": [{"raw": TEXT, "entities": SPANS, "sentences": []}]},
            {"id": 1, "paragraphs": [{"raw": NO_ENTITY, "entities": []}]},
        ]
    ),
    "spaCy's older training format": lines(
        *(
            {"paragraphs": [{"sentences": [{"tokens": tokens}]}]}
            for text, tags in [(TEXT, "B-ORG L-ORG O O U-LOC"), ("Not seen", "- O"), (NO_ENTITY, "O O")]
            for tokens in [[{"orth": a, "ner": b} for a, b in zip(text.split(), tags.split(), strict=True)]]
        )
    ),
    "tokens": lines(
        {"tokens": TEXT.split(), "ner_tags": BIO.split()},
        {"tokens": NO_ENTITY.split(), "ner_tags": ["O", "O"]},
    ),
    "Label Studio": json.dumps(
        [
            {"data": {"note": TEXT}, "annotations": [answer(STUDIO), answer(STUDIO[::-1])]},
            {"data": {"note": "Cancelled"}, "annotations": [answer([], was_cancelled=True)]},
            {"data": {"note": TEXT}, "annotations": [], "predictions": [answer(STUDIO)]},
            {"data": {"note": NO_ENTITY}, "annotations": [answer(STUDIO), answer([], ground_truth=True)]},
        ]
    ),
    "Label Studio's JSON-MIN": json.dumps(
        [
            {"id": 1, "text": TEXT, "who": STUDIO[:1], "where": STUDIO[1:], "annotation_id": 1},
            {"id": 1, "text": TEXT, "who": STUDIO[:1], "where": STUDIO[1:], "annotation_id": 2},
            {"id": 2, "text": "Not annotated", "annotator": "", "annotation_id": ""},
            NEGATIVE | {"id": 3, "annotation_id": 3},
        ]
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_rows(read, name):
    dataset = read(FILES[name])
    assert found(dataset) == [(TEXT, FOUND), (NO_ENTITY, [])]
    assert dataset.warnings == ()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("task", ["labels", "tags"])
def test_a_classifier_names_the_missing_flag(read, name, task):
    with pytest.raises(BadInput, match=r"add --task entities$"):
        read(FILES[name], task=task, multi_label=task == "tags")


CLASSES = [
    "text,label\ngood day,O\nbad day,B\n",
    "it is a very good day\tO\nit is a bad day\tB-grade\nwhat a day it is\tO\n" * 4,
    lines({"text": "good day", "label": "up", "entities": []}, {"text": "bad day", "label": "down"}),
    lines({"text": "good day", "labels": ["up"]}, {"text": "bad day", "labels": []}),
    lines({"data": {"text": "good day"}, "annotations": [answer([{"choices": ["up"]}])]}),
]


@pytest.mark.parametrize("content", CLASSES)
def test_a_file_of_classes_is_only_a_classifiers(read, content):
    assert read(content, task="labels").texts
    with pytest.raises(BadInput, match=r"drop --task entities$|no row has a label"):
        read(content)


def test_a_file_with_classes_and_entities_serves_both(read):
    content = lines(*({"text": TEXT, "intent": intent, "entities": PLAIN} for intent in ("ask", "tell")))
    assert read(content, task="labels").labels == ["ask", "tell"]
    assert found(read(content))[0] == (TEXT, FOUND)


def test_signs_are_tokens_and_neighbours_stay_apart(read):
    dataset = read('" O\n# B-ID\n12 I-ID\n#13 B-ID\nx\u00a0y I-LOC\nz B-LOC\n" O\n')
    entities = [("# 12", "id"), ("#13", "id"), ("x\u00a0y", "loc"), ("z", "loc")]
    assert found(dataset) == [('" # 12 #13 x\u00a0y z "', entities)]


@pytest.mark.parametrize("quoted", [False, True])
@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize("crlf_as_one", [False, True])
@pytest.mark.parametrize("utf16", [False, True])
def test_offsets_are_found_however_they_were_counted(read, utf16, crlf_as_one, inclusive, quoted):
    def counted(text):
        text = text.replace("\r\n", "\n") if crlf_as_one else text
        return len(text.encode("utf-16-le")) // 2 if utf16 else len(text)

    random, records, expected = Random(0), [], []
    for _ in range(40):
        before = "".join(random.choices([" <b>", "😀 ", "\r\n", "cafe\u0301 ", "to ", "👩🏽\u200d🚒 "], k=4))
        entity = random.choice(["Málaga", "New\r\nYork", "𠮷田 Hall"])
        span = {"start": counted(before), "end": counted(before + entity) - inclusive, "label": "loc"}
        text = f"{before}{entity} tomorrow\r\n"
        records.append({"text": text, "label": [span | ({"text": entity} if quoted else {})]})
        expected.append((text, [(entity, "loc")]))
    dataset = read(lines(*records))
    assert found(dataset) == expected
    assert len(dataset.changed) == utf16 + crlf_as_one + inclusive


def test_offsets_that_cant_be_known_are_not_guessed(read):
    unsure, sure = {"text": "😀東京都に", "label": [[2, 4, "loc"]]}, {"text": TEXT, "label": SPANS}
    dataset = read(lines(sure, unsure))
    assert dataset.texts == [TEXT]
    assert "emoji or CRLF as one or as two: 1, first at line 2" in dataset.warnings[0]
    with pytest.raises(BadInput, match=r"emoji or CRLF.*give each span its own text"):
        read(lines(unsure))
    assert found(rows_from_python([unsure], ENTITIES))[0][1] == [("京都", "loc")]


def test_bad_spans_get_a_count_a_line_and_a_rule(read):
    rows = [
        SPANS,
        [[0, 4, "name"], [0, 8, "org"], [0, 8, "org"], [5, 14, "x"], [5, 8, "y"]],
        [[18, 40, "loc"]],
        [[18, 21, "loc"]],
        [[8, 15, "verb"], [4, 5, "gap"]],
        [{"start": 0, "end": 4, "label": "org", "text": "Oslo"}],
    ]
    dataset = read("\n" + lines(*({"text": TEXT, "entities": one} for one in rows)))
    assert [entities for _, entities in found(dataset)] == [
        FOUND,
        [("Acme", "name"), ("Ltd ships", "x")],
        [("Osl", "loc")],
        [("ships", "verb")],
    ]
    assert sum(dataset.dropped.values()) == 2
    told = [re.search(r"spans (.*): (\d), first at line (\d); \w", one).groups() for one in dataset.warnings]
    assert told == [
        ("that pass the text's end or run backwards", "1", "4"),
        ("whose own text is not at their offsets", "1", "7"),
        ("that overlap another", "2", "3"),
        ("that cut a word", "1", "5"),
        ("that begin or end in white space", "1", "6"),
        ("with no character or no kind", "1", "6"),
    ]
    assert not re.search("Acme|Osl|ships", " ".join(dataset.warnings))


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", {}, "the file is empty"),
        (FILES["doccano"][:-9], {}, "breaks off or is invalid at line 2"),
        (conll(BIO) + "\nAcme", {}, "breaks off in line 10"),
        (conll(BIO) + "\nAcme\tB-OR", {}, "breaks off in line 10"),
        (conll(BIO).replace("ships\tO", "ships"), {}, "line 3 has 1 column"),
        (conll(BIO).replace("ships\tO", "ships\tOslo"), {}, "line 3 has no tag"),
        (conll(BIO, "{token} {tag} {tag}\n"), {}, "--label-column 2"),
        (conll(BIO), {"group_column": "1"}, "no field for --group-column"),
        (conll(BIO), {"sheet": "1"}, "--sheet has no effect"),
        (lines({"text": TEXT, "label": [SPANS[0], [1, None, "x"]]}), {}, "line 1 has a span that lacks"),
        (lines({"text": TEXT, "label": SPANS, "spans": PLAIN}), {}, "one or more of: label, spans"),
        (lines({TEXT: SPANS, "Oslo is far": SPANS}), {}, "several fields hold spans"),
        (lines({"tokens": ["Oslo"], "ner_tags": [5]}), {}, "not their numbers"),
        (lines({"text": TEXT, "label": [[0, 4, "Acme"], [5, 8, "Ltd"], [18, 22, "Oslo"]]}), {}, "own text"),
        (lines({"text": TEXT, "label": [[1, 9, "org"]]}) * 12, {}, "12 of 12 spans begin inside a word"),
        (
            lines({"data": {"text": TEXT}, "annotations": [answer(STUDIO), answer([])]}),
            {},
            "annotators differ on 1 of the texts, first at line 1",
        ),
    ],
)
def test_a_bad_file_gets_one_line_with_no_text(read, content, flags, message):
    with pytest.raises(BadInput, match=message) as caught:
        read(content, **flags)
    assert not re.search("(?i)\n|Acme|ships|far", str(caught.value).partition(": ")[2])


def test_flags_act_on_kinds(read):
    content = lines(
        {"text": TEXT, "label": [*SPANS, [0, 4, "NAME"]]}, {"text": "Oslo", "label": [[0, 4, "LOC"]]}
    )
    assert read(content).label_counts() == {"loc": 2, "org": 1}
    assert read(content).annotated(["date", "loc"]) == [False, True]
    renamed = read(content, label_map={"org": "firm"}, labels=("firm",))
    assert found(renamed) == [(TEXT, [("Acme Ltd", "firm")]), ("Oslo", [])]
    some = read(content, annotates=("date", "name"))
    assert found(some) == [(TEXT, [("Acme", "name")]), ("Oslo", [])]
    assert some.annotated(["date", "loc", "name"]) == [True, False, True]


def test_rows_from_python():
    pairs = [(TEXT, tuple(map(tuple, SPANS))), (NO_ENTITY, [])]
    columns = {"text": [TEXT, NO_ENTITY, "Unseen"], "entities": [np.array(PLAIN), [], float("nan")]}
    for rows in (pairs, [(text, {"entities": own}) for text, own in pairs], columns):
        assert found(rows_from_python(rows, ENTITIES)) == [(TEXT, FOUND), (NO_ENTITY, [])]


def test_validation_rows_are_held_by_kind():
    sample = sample_rows(ENTITIES)
    labels = [join_spans([Span(row, row + 1, "kind")]) for row in range(len(sample.texts))]
    held = split_for_validation(Dataset(sample.texts, labels))[1].tolist()
    assert held == split_for_validation(Dataset(sample.texts, ["kind"] * len(labels)))[1].tolist() != []
    labels[held[0]] = join_spans([Span(0, 1, "rare")])
    assert split_for_validation(Dataset(sample.texts, labels))[1].tolist() == held[1:]


def test_the_sample_is_clean():
    train, test = sample_rows(ENTITIES), sample_rows(ENTITIES, test=True)
    assert (len(train.texts), len(test.texts), train.warnings, test.warnings) == (160, 40, (), ())
    assert list(train.label_counts()) == list(test.label_counts()) == ["amount", "date", "order", "place"]
    assert not re.search(r"[\[\]]", "".join(train.texts + test.texts))


def test_shards_read_back_to_the_same_rows(save, tmp_path):
    texts = [f" =😀\r\n\u2028\0<b>東京都{number}</b>\n" for number in range(8)]
    records = [
        {"text": text, "ents": [[10, 12, "ab"[row % 2]]], "meta": {"who": row // 2}}
        for row, text in enumerate(texts)
    ]
    flags = ["--task", "entities", "--peers", "2", "--split", "one-class", "--group-column", "meta.who"]
    run_command(["partition", str(save(lines(*records))), "--out", str(tmp_path), *flags])
    for row, kind in enumerate("ab"):
        shard = read_rows(
            [tmp_path / f"shard{row + 1}.jsonl"], Reading(task="entities", group_column="group")
        )
        assert found(shard) == [(text, [("東京", kind)]) for text in texts[row::2]]
        assert (shard.groups, shard.warnings) == (list("0123"), ())


def test_inspect_counts_kinds_and_changes(save, capsys):
    path = save(lines({"text": TEXT, "label": [*SPANS, [0, 4, "org"], [9, 14, "org"]]}, NEGATIVE))
    run_command(["inspect", str(path), "--task", "entities", "--json"])
    expected = {
        "rows": 1,
        "dropped_reasons": {"not annotated, or cancelled": 1},
        "labels": {"loc": 1, "org": 1},
        "entities": {"loc": 1, "org": 2},
        "changed": {"spans that overlap another": 1},
    }
    assert json.loads(capsys.readouterr().out).items() >= expected.items()
    run_command(["inspect", str(path), "--task", "entities"])
    assert "[Acme Ltd](org) [ships](org) to [Oslo](loc)" in capsys.readouterr().out


def test_a_peer_reads_its_files_as_they_are(save, tmp_path):
    text = "<p>To Oslo</p>\r\n"
    path = save(lines({"text": text, "label": [[6, 10, "loc"]]}))
    flags = {"task": "entities", "data": path, "test": path, "labels": "loc", "state_dir": tmp_path / "state"}
    plan, settings = configure(checked(flags, PEER, folder=None))
    rows = OwnRows.read(settings, private=False)
    assert found(rows.dataset) == found(rows.test) == [(text, [("Oslo", "loc")])]
    assert plan.markup == "keep"
    for more, message in [({"extra": path}, "--extra is not built"), ({"markup": "strip"}, "drop --markup")]:
        with pytest.raises(BadInput, match=message):
            configure(checked(flags | more, PEER, folder=None))
