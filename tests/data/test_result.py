"""Whatever wrote a file, what is read from it is a training set."""

import io
import json

import openpyxl
import pyarrow as pa
import pytest

from fedp2p.data.reading import Reading, read_dataset, read_texts
from tests.data.saving import delimited, json_lines, parquet

NAMES = ("late", "lost", "torn")
ROWS = [(f"my secret order {n} went wrong", NAMES[n % 3]) for n in range(12)]
TEXTS = [text for text, _ in ROWS]
SEVERAL = Reading(multi_label=True)


@pytest.mark.parametrize("stock", ["Read the note and pick its topic", "It is about what is {}"])
@pytest.mark.parametrize("flags", [{}, {"label_column": "category"}])
def test_a_column_that_varies_no_more_than_the_label_is_not_the_text(read, refusal, stock, flags):
    rows = [(stock.format(label), text, label, n) for n, (text, label) in enumerate(ROWS)]
    assert read(delimited([("description", "note", "category", "n"), *rows]), **flags) == ROWS
    alone = delimited([("description", "category", "n"), *((row[0], *row[2:]) for row in rows)])
    assert 'column "description" has' in refusal(alone, **flags)


def test_repeated_texts_that_the_user_meant_get_a_warning_and_one_text_is_refused(save, refusal):
    (warning,) = read_dataset([save("text,label\n" + "good,a\nbad,b\n" * 6)], Reading()).warnings
    assert "no more different texts" in warning
    assert "same text in every row" in refusal("text,label\n" + "good,a\ngood,b\n" * 6)


def test_texts_that_begin_alike_still_vary(read):
    rows = [("Name the team for this. " * 20 + text, f"{text} too", label) for text, label in ROWS]
    assert read(delimited([("input", "note", "label"), *rows]))[0][0] == rows[0][0]


def test_a_labels_list_of_examples_gives_a_row_for_each_and_tokens_stay_together(read, refusal):
    intents = [
        {"tag": name, "patterns": TEXTS[at::3], "responses": [f"We will look for what is {name}."]}
        for at, name in enumerate(NAMES)
    ]
    assert "--text-column one of: patterns, responses" in refusal(json.dumps({"intents": intents}))
    assert sorted(read(json.dumps({"intents": intents}), text_column="patterns")) == sorted(ROWS)
    tokens = json_lines({"tokens": text.split(), "label": label} for text, label in ROWS[:3])
    assert read(tokens, text_column="tokens") == ROWS[:3]


@pytest.mark.parametrize(
    ("header", "on", "off"),
    [
        ("topic___{}", 1, 0),
        ("Topic (choice={})", "Checked", "Unchecked"),
        ("{}", 1, -1),
        ("{}", "Y", "N"),
        ("{}", "WAHR", "FALSCH"),
    ],
)
def test_check_boxes_are_tags_by_their_columns(save, header, on, off):
    names = [header.format(n if "_" in header else name) for n, name in enumerate(NAMES)]
    rows = [(text, *(on if name == label else off for name in NAMES)) for text, label in ROWS]
    found = read_dataset([save(delimited([("text", *names), *rows]))], SEVERAL)
    assert found.labels == [name.lower() for name in names] * 4


@pytest.mark.parametrize("unknown", [-1, "NA"])
def test_a_row_with_an_unknown_flag_has_no_label(save, unknown):
    rows = read_dataset([save(f"text,late,lost\na b,1,0\nc d,0,0\ne f,{unknown},{unknown}\n")], SEVERAL)
    assert (rows.labels, rows.dropped) == (["late", ""], {"no label": 1})


@pytest.mark.parametrize("write", [list, json.dumps, repr], ids=["list", "json", "python"])
def test_a_list_of_booleans_marks_tags_by_place(save, write):
    cells = [write([label == name for name in NAMES]) for _, label in ROWS]
    assert read_dataset([save(parquet({"text": TEXTS, "labels": cells}))], SEVERAL).labels == [*"012"] * 4


def test_values_of_flags_never_pass_for_tags(refusal):
    content = delimited(
        [("text", "a", "b"), *((text, n % 2, label) for n, (text, label) in enumerate(ROWS[:2] * 3))]
    )
    assert "values of a flag" in refusal(content, multi_label=True, label_column="a,b")
    rows = [(text, *("kyllä" if name == label else "ei" for name in NAMES)) for text, label in ROWS]
    content = delimited([("text", *NAMES), *rows])
    assert "values of a flag" in refusal(content, multi_label=True, label_column=NAMES)


def test_a_header_is_found_above_check_boxes_that_hold_their_own_names(read):
    rows = [
        (f"a{n}x", text, *(label * (name == label) for name in NAMES)) for n, (text, label) in enumerate(ROWS)
    ]
    content = delimited([("#", "Tell us more", *NAMES), *rows])
    assert read(content, multi_label=True, label_column="3,4,5") == ROWS


SURVEY = [(f"R_{n}7K2QX", f"2025-03-{n + 1:02} 09:00", label, text) for n, (text, label) in enumerate(ROWS)]
QUESTIONS = ("Response ID", "Start Date", "Why did you write?", "What happened?")
SUBHEADERS = {
    "questions": [QUESTIONS],
    "questions and ids": [QUESTIONS, [json.dumps({"ImportId": f"QID{n}"}) for n in range(4)]],
    "kinds of answer": [("", "", "Response", "Open-Ended Response")],
    "rule": [("--", "-----", "--", "--")],
}


@pytest.mark.parametrize("kind", SUBHEADERS)
@pytest.mark.parametrize("columns", [("Q2", "Q1"), ("4", "3")])
def test_further_rows_of_a_header_are_no_data_even_in_joined_files(save, read, kind, columns):
    head = [("ResponseId", "StartDate", "Q1", "Q2"), *SUBHEADERS[kind]]
    flags = {"text_column": columns[0], "label_column": columns[1]}
    assert read(delimited([*head, *SURVEY]), **flags) == ROWS
    assert read_texts(save(delimited([*head, *SURVEY])), columns[0]) == TEXTS
    if columns[0] == "Q2":
        assert read(delimited([*head, *SURVEY[:6], *head, *SURVEY[6:]]), **flags) == ROWS


def test_a_first_row_with_no_id_or_a_rare_label_is_data(read):
    for first in [
        ("", "", "late", "no id"),
        ("", "", "rare", "a rare one with no id"),
        ("R_1", "2025-01-01", "rare", "a rare one"),
    ]:
        assert len(read(delimited([("id", "date", "label", "text"), first, *SURVEY]))) == 13


def test_a_databases_null_is_an_empty_cell_unless_it_is_listed(read):
    content = delimited([("text", "label"), *ROWS, ("NULL", "late"), ("unread", "NULL")])
    assert read(content) == ROWS
    assert read(content, labels=("null", "torn"))[-1] == ("unread", "null")


def test_a_merged_label_belongs_to_each_row_beside_it(read):
    book, rows = openpyxl.Workbook(), sorted(ROWS, key=lambda row: row[1])
    for row in [("Cases by reason",), ("text", "label"), *rows, ("unread", None)]:
        book.active.append(row)
    for cells in ("A1:B1", "B3:B6", "B7:B10", "B11:B14"):
        book.active.merge_cells(cells)
    book.save(stream := io.BytesIO())
    assert read(stream.getvalue()) == rows


def test_class_ids_get_their_names_at_any_depth(read):
    features = {"info": {"features": {"meta": {"label": {"_type": "ClassLabel", "names": NAMES}}}}}
    table = pa.table({"text": TEXTS, "meta": [{"label": n % 3 if n else -1} for n in range(12)]})
    assert read(parquet(table.replace_schema_metadata({"huggingface": json.dumps(features)}))) == ROWS[1:]


ANSWERS = {"most": "aab", "tie": "ab", "one stands": "BBa", "none stands": "A"}  # a capital is withdrawn
VOTED = [("most", "a"), ("one stands", "a")]


def test_a_row_for_each_annotator_becomes_one_by_the_answers_that_stand(save):
    rows = [
        (f"W{n}", "Rejected" if one.isupper() else "Approved", text, one)
        for text, answers in ANSWERS.items()
        for n, one in enumerate(answers)
    ]
    found = read_dataset(
        [save(delimited([("WorkerId", "AssignmentStatus", "text", "label"), *rows]))], Reading()
    )
    assert list(zip(found.texts, found.labels, strict=True)) == VOTED
    assert found.dropped == {"annotators disagree": 1, "the answer was rejected": 3}


@pytest.mark.parametrize("person", ["ASSIGNMENT:worker_id", "user_name"])
def test_people_who_answer_about_the_same_texts_vote(read, person):
    rows = [(f"p{n}", text, label if n else "other") for text, label in ROWS for n in range(3)]
    assert read(delimited([(person, "text", "label"), *rows])) == ROWS


def test_authors_who_wrote_the_same_do_not_vote(read):
    rows = [*ROWS, ("thanks", "late"), ("thanks", "lost")]
    assert (
        read(delimited([("user", "text", "label"), *((n % 3, *row) for n, row in enumerate(rows))])) == rows
    )


def test_labels_are_listed_after_the_vote_and_one_annotators_copies_stay(read):
    assert (
        read("annotator,text,label\n1,x,a\n2,x,b\n3,x,b\n1,y,a\n1,y,a\n", labels=("a", "c"))
        == [("y", "a")] * 2
    )


def test_tags_are_voted_on_and_a_task_that_nobody_saw_is_no_negative(save):
    content = "annotator,text,tags\n1,x,a|b\n2,x,a\n3,x,a|c\n1,y,\n,z,\n"
    rows = read_dataset([save(content)], SEVERAL)
    assert (rows.texts, rows.labels, rows.dropped) == (["x", "y"], ["a", ""], {"no label": 1})


def argilla(text, answers, nested):
    statuses = ["discarded" if one.isupper() else "submitted" for one in answers]
    if nested:
        responses = [{"value": one, "status": status} for one, status in zip(answers, statuses, strict=True)]
        return {
            "fields": {"text": text},
            "suggestions": {"label": {"value": "z"}},
            "responses": {"label": responses},
        }
    flat = {"label.responses": list(answers), "label.responses.status": statuses, "label.suggestion": "z"}
    return {"status": "completed", "text": text, **flat}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("write", [json_lines, lambda records: parquet(pa.Table.from_pylist(records))])
def test_argilla_gives_peoples_answers_and_not_a_models(read, write, nested):
    assert read(write([argilla(text, answers, nested) for text, answers in ANSWERS.items()])) == VOTED


@pytest.mark.parametrize(
    ("about", "is_partial"),
    [
        ({"nextPageToken": "abc"}, True),
        ({"isLast": False}, True),
        ({"total": 40}, True),
        ({"meta": {"has_more": True}}, True),
        ({"paging": {"next": {"after": "12"}}}, True),
        ({"hits": {"total": {"value": 40}}}, True),
        ({"total_pages": 2}, True),
        ({"offset": "itr/rec12"}, True),
        ({"offset": 0, "total_pages": 1}, False),
        ({"@odata.nextLink": "x"}, True),
        ({"count": 12, "next_page": None, "has_more": False}, False),
    ],
)
def test_one_page_of_an_answer_is_not_the_whole(save, about, is_partial):
    answer = {"results": [{"text": text, "label": label} for text, label in ROWS], **about}
    rows = read_dataset([save(json.dumps(answer))], Reading())
    assert (rows.texts, ["one page" in warning for warning in rows.warnings]) == (TEXTS, [True] * is_partial)
