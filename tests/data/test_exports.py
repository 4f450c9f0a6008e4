"""What annotation tools, trackers and Hugging Face write, folders of texts, and rows in memory."""

import json

import numpy as np
import pyarrow as pa
import pytest

from fedp2p.data.reading import Reading, dataset_from_rows, read_dataset, read_texts
from fedp2p.errors import BadInput
from tests.data.saving import delimited, json_lines, parquet

ROWS = [(f"my secret order {n} has not come", ("late", "lost")[n % 2]) for n in range(6)]


def test_prodigy_gives_its_accepted_rows_and_all_its_texts_to_classify(save):
    answers = ["accept", "reject", "ignore"] * 2
    path = save(
        json_lines({"text": t, "label": one, "answer": a} for (t, one), a in zip(ROWS, answers, strict=True))
    )
    rows = read_dataset([path], Reading())
    assert (rows.labels, rows.dropped) == (["late", "lost"], {"rejected or ignored in Prodigy": 4})
    assert len(read_texts(path, None)) == len(read_dataset([path], Reading(label_column="answer")).texts) == 6


def test_prodigy_choices_are_the_labels(read):
    records = [
        {"text": text, "accept": [label], "answer": "accept", "_view_id": "choice"} for text, label in ROWS
    ]
    assert read(json_lines(records)) == ROWS


def test_prodigy_answers_about_one_text_become_its_tags(save):
    answers = [("one", "a", "accept"), ("two", "a", "accept"), ("one", "b", "accept"), ("two", "b", "reject")]
    records = [
        {"text": text, "label": tag, "answer": answer, "_input_hash": 1} for text, tag, answer in answers
    ]
    assert read_dataset([save(json_lines(records))], Reading(multi_label=True)).tags() == [("a", "b"), ("a",)]


def annotation(choice, question="verdict", **more):
    span = {"from_name": "names", "value": {"start": 3, "end": 9, "text": "secret", "labels": ["name"]}}
    return {"result": [span, {"from_name": question, "value": {"choices": [choice]}}], **more}


def test_label_studio_gives_what_its_annotators_agreed_on(save):
    a, b = annotation("a"), annotation("b")
    tasks = {
        "one": [a],
        "majority": [a, b, b],
        "ground truth": [b, b, annotation("a", ground_truth=True)],
        "tie": [a, b],
        "skipped": [annotation("a", was_cancelled=True)],
        "not done": [],
    }
    export = [
        {"id": 1, "data": {"text": text, "label": "imported"}, "annotations": done, "predictions": [b]}
        for text, done in tasks.items()
    ]
    rows = read_dataset([save(json.dumps(export))], Reading())
    assert (rows.texts, rows.labels) == (["one", "majority", "ground truth"], ["a", "b", "a"])
    assert rows.dropped == {"annotators disagree": 1, "no label": 2}


def test_label_studio_with_two_questions_asks_which(read, refusal):
    both = {"result": annotation("a")["result"] + annotation("b", "mood")["result"]}
    export = json.dumps([{"data": {"text": "some words"}, "annotations": [both]}])
    assert refusal(export).endswith("one of: verdict, mood")
    assert read(export, label_column="mood") == [("some words", "b")]
    assert (
        read(export, text_column="data.text", label_column="annotations[0].result[1].value.choices")[0][1]
        == "a"
    )


@pytest.mark.parametrize(
    "line",
    ["__label__{1} {0}", "__label__{1}\t{0}", "__label__{1} , {0}", "__label__{1},{0}", "{0} __label__{1}"],
)
def test_fasttext(read, line):
    assert read("\n".join(line.format(*row) for row in ROWS), "rows.txt") == ROWS


def test_no_fasttext_text_becomes_a_label(read):
    assert read("__label__a write __label__secret here\n__label__ secret\nsecret, too\n") == [
        ("write __label__secret here", "a")
    ]


def class_ids(ids, feature):
    features = {"info": {"features": {"label": feature}}}
    table = pa.table({"text": [text for text, _ in ROWS], "label": ids})
    return parquet(table.replace_schema_metadata({"huggingface": json.dumps(features)}))


CLASSES = {"_type": "ClassLabel", "names": ["late", "lost"]}


def test_hugging_face_ids_become_names_and_flags_may_still_give_ids(read):
    content = class_ids([0, 1, 0, 1, 0, -1], CLASSES)
    assert read(content) == ROWS[:5]
    assert [label for _, label in read(content, label_map={"0": "x"})][:2] == ["x", "lost"]
    assert [label for _, label in read(content, labels=("0", "1"))][:2] == ["0", "1"]


def test_hugging_face_lists_of_ids(save):
    path = save(class_ids([[0, 1], [1], []] * 2, {"_type": "List", "feature": CLASSES}))
    assert read_dataset([path], Reading(multi_label=True)).tags()[:3] == [("late", "lost"), ("lost",), ()]


def test_jira_asks_for_the_label_and_joins_summary_and_description(read, refusal):
    rows = [(text, f"A-{n}", label, "More." * (n % 2), "Done") for n, (text, label) in enumerate(ROWS)]
    export = delimited([("Summary", "Issue key", "Issue Type", "Description", "Status Category"), *rows])
    assert "--label-column one of: issue type" in refusal(export)
    assert read(export, label_column="Issue Type")[:2] == [ROWS[0], (f"{ROWS[1][0]} More.", "lost")]


NESTED = [
    {"id": 1, "fields": {"body": text, "kind": {"name": label}, "label": label}} for text, label in ROWS
]


@pytest.mark.parametrize(
    "content", [json_lines(NESTED), parquet(pa.Table.from_pylist(NESTED))], ids=["json", "parquet"]
)
def test_nested_fields_are_found_by_name_or_by_path(read, refusal, content):
    assert read(content) == read(content, text_column="Fields.body", label_column="fields.kind.name") == ROWS
    assert 'no column "fields.typo"' in refusal(content, label_column="fields.typo")


def test_a_nested_field_does_not_displace_one_at_the_top(read):
    assert (
        read(json_lines({"body": t, "intent": one, "meta": {"text": "x", "label": "y"}} for t, one in ROWS))
        == ROWS
    )


def test_nested_fields_of_any_name_are_read_where_the_top_has_no_others(read):
    assert (
        read(json_lines({"id": f"r{t[16]}", "fields": {"Notes": t, "Team": one}} for t, one in ROWS)) == ROWS
    )
    assert read(json_lines({"q": t, "answer": {"shown": one, "long": t * 9}} for t, one in ROWS)) == ROWS


def test_doccanos_empty_comments_are_not_the_text(read):
    assert read(json_lines({"data": text, "label": [label], "Comments": []} for text, label in ROWS)) == ROWS


def test_marked_spans_are_not_labels(refusal):
    spans = json_lines({"text": text, "label": [{"start": 3, "name": "secret"}]} for text, _ in ROWS)
    message = refusal(spans, multi_label=True)
    assert "lists or records" in message and "secret" not in message


def test_a_folder_for_each_label(tmp_path):
    for number, (text, label) in enumerate(ROWS):
        (tmp_path / "train" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "train" / label / f"{number}.txt").write_text(f"{text}\r\n")
    for other in ("README.txt", "late/.DS_Store", "late/photo.png"):
        (tmp_path / "train" / other).write_bytes(b"\xff\0")
    rows = read_dataset([tmp_path / "train"], Reading())
    assert sorted(zip(rows.texts, rows.labels, strict=True)) == ROWS
    assert (rows.dropped, rows.warnings) == ({"not a text file": 1}, ())
    assert read_texts(tmp_path / "train" / "lost", None) == [text for text, _ in ROWS[1::2]]
    with pytest.raises(BadInput, match="train holds more folders"):
        read_dataset([tmp_path], Reading())


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, ("unlabelled", float("nan"))],
        iter(ROWS),
        np.array(ROWS),
        [{"Message": text, "intent": np.str_(label)} for text, label in ROWS],
        {"text": [text for text, _ in ROWS], "label": [np.array([label]) for _, label in ROWS]},
    ],
)
def test_rows_in_memory(rows):
    dataset = dataset_from_rows(rows)
    assert list(zip(dataset.texts, dataset.labels, strict=True)) == ROWS


@pytest.mark.parametrize("rows", [[], "ab", ["ab"], 3, [("a", "b", "c")], {"text": ["a"], "label": []}])
def test_other_things_in_memory_are_refused(rows):
    with pytest.raises(BadInput, match="the rows: "):
        dataset_from_rows(rows)


def test_a_rejected_tag_in_prodigy_is_a_negative_and_its_annotators_vote(save):
    answers = {"one": ["accept", "accept", "reject"], "two": ["reject"], "three": ["ignore"]}
    records = [
        {"text": text, "label": "a", "answer": answer, "_input_hash": 1, "_annotator_id": f"s{n}"}
        for text in answers
        for n, answer in enumerate(answers[text])
    ]
    rows = read_dataset([save(json_lines(records))], Reading(multi_label=True))
    assert (rows.texts, rows.labels) == (["one", "two"], ["a", ""])


def test_jiras_json_gives_the_summary_and_the_words_of_the_description(read):
    def issue(text, label):
        words = [{"type": "text", "text": "More"}, {"type": "hardBreak"}, {"type": "text", "text": "here"}]
        description = {"type": "doc", "content": [{"type": "paragraph", "content": words}]}
        kind = {"name": label, "description": f"An issue that is {label}."}
        return {"key": text[-15:], "fields": {"summary": text, "description": description, "issuetype": kind}}

    export = json.dumps({"issues": [issue(*row) for row in ROWS]})
    expected = [(f"{text} More here", label) for text, label in ROWS]
    assert read(export) == read(export, label_column="fields.issuetype.name") == expected


def test_a_chat_gives_its_question_and_answer(read):
    turns = [{"system": "Name the team.", "user": text, "assistant": label} for text, label in ROWS]
    chats = [{"messages": [{"role": role, "content": one[role]} for role in one]} for one in turns]
    assert read(json_lines(chats)) == ROWS


def test_rows_are_found_deeper_in_an_answer_but_not_chosen_among_several(read, refusal):
    rows = [{"text": text, "intent": label} for text, label in ROWS]
    assert read(json.dumps({"nlu": {"synonyms": [{"value": "x"}], "examples": rows}})) == ROWS
    assert read(json.dumps({"data": {"shop": {"cases": {"nodes": rows}}}})) == ROWS
    assert "2 lists of rows" in refusal(json.dumps({"train": rows, "test": rows}))


def test_fasttext_lines_may_be_quoted_as_cells(read):
    rows = [('late, and "wet"\ntoo', "a"), *ROWS]
    assert read(delimited([f"__label__{label} {text}"] for text, label in rows)) == rows
