"""Mail and pages give the words that a person sees, and any other text stays as it is."""

from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedp2p.data import markup
from fedp2p.data.markup import readable
from fedp2p.data.reading import Reading, read_dataset, read_texts
from tests.data.saving import delimited

SUBJECT, BODY = "Café order", "It cost 5 € & came late"
PAGE = (
    "<html><head><title>Mail</title><style>p{color:red}</style><!--[if mso]><xml>x</xml><![endif]--></head>"
    '<body><div style="DISPLAY: none">Preview</div><script>go()</script>'
    "<p class=MsoNormal>It <b>co</b>st\n 5&nbsp;&euro; &amp; came late<o:p></o:p></p></body></html>"
)


def mail(content=BODY, then=lambda message: None, **options):
    message = EmailMessage()
    message["DKIM-Signature"] = "v=1; a=rsa-sha256; b=" + "dGVzdA " * 60
    message["From"], message["Subject"] = "someone@mail.example", SUBJECT
    message.set_content(content, **options)
    then(message)
    return message.as_bytes()


def sign(message):
    message.add_attachment(b"0" * 500, maintype="application", subtype="pkcs7-signature")
    message.set_type("multipart/signed")


MAILS = {
    "base64": mail(cte="base64"),
    "quoted-printable": mail(cte="quoted-printable", charset="iso-8859-15"),
    "8-bit utf-8": mail(cte="8bit"),
    "8-bit windows": mail(cte="8bit", charset="windows-1252"),
    "unknown charset": mail(cte="base64").replace(b'"utf-8"', b'"klingon"'),
    "html": mail(PAGE, subtype="html"),
    "both": mail("See the HTML part", lambda message: message.add_alternative(PAGE, subtype="html")),
    "attachment": mail(then=lambda message: message.add_attachment("other words", filename="a.txt")),
    "signed": mail(then=sign),
    "from a mailbox, in crlf": (b"From a@b Mon Mar  3 09:00:00 2025\n" + mail()).replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("kind", MAILS)
def test_a_message_gives_its_subject_and_body_for_training_and_to_a_model(tmp_path, kind):
    (tmp_path / "late").mkdir()
    (tmp_path / "late" / "1.eml").write_bytes(MAILS[kind])
    assert read_dataset([tmp_path], Reading()).texts == [f"{SUBJECT}\n{BODY}"]
    assert list(map(readable, read_texts(tmp_path / "late", None))) == [f"{SUBJECT}\n{BODY}"]


@pytest.mark.parametrize(
    ("html", "words"),
    [
        (PAGE, BODY),
        (f"Late again {PAGE}", f"Late again\n{BODY}"),
        ("<table><tr><td>one</td><td>two</td></tr></table>", "one\ntwo"),
        ("Dull.<br /><br />Really dull.", "Dull.\nReally dull."),
        ('see <a href="https://shop.example/x">this</a> page', "see this page"),
        ("<html><body><p>cut sh", "cut sh"),
        ("<p>write &lt;b&gt;x&lt;/b&gt;</p>", "write <b>x</b>"),
    ],
)
def test_a_page_gives_its_visible_words(html, words):
    assert readable(html) == words


@pytest.mark.parametrize(
    "text",
    [
        "a < b and c > d",
        "if a<b and b>c",
        "I <3 you &amp; yours",
        "write to <help@shop.example>",
        "List<String> fails for <user> at <url>",
        "the <b> tag and the <br> tag do nothing",
        "<div> is not centred, and </span> shows",
        "Subject: late\n\nWhere is it?",
        "Date: 3 May\nFrom: Ward 4\nSubject: rash\nReceived: 2 May\n\nSeen today.",
        "From: a@b.example\nSubject: late\nMessage: Where is it?\n\nThanks",
    ],
)
def test_plain_text_stays_as_it_is(text):
    assert readable(text) == text


def test_cells_are_cleaned_unless_the_plan_keeps_markup_and_no_words_are_no_text(save):
    path = save(delimited([("body", "label"), (PAGE, "a"), ('<img src="x.png">', "b")]))
    rows = read_dataset([path], Reading())
    assert (rows.texts, rows.dropped) == ([BODY], {"no text": 1})
    assert read_dataset([path], Reading(markup="keep")).texts[0] == PAGE


def test_nothing_that_a_page_names_is_opened(save):
    secret = save("secret words").as_uri()
    page = f'<!DOCTYPE html [<!ENTITY e SYSTEM "{secret}">]><p>&e;</p><iframe src="{secret}"></iframe>'
    assert "secret words" not in readable(page) and "&e;" in readable(page)


def test_the_work_on_one_text_is_bounded():
    assert readable("<div>a" * 50_000 + "</div>").count("a") == markup.MAX_DEPTH - 2
    head = "MIME-Version: 1.0\nSubject: " + "word " * 100_000
    assert len(readable(f"{head}\n\nbody")) < 1100
    assert len(readable("MIME-Version: 1.0\nSubject: x\n\n" + "word " * 10**6)) < markup.MAX_MAIL_CHARS
    nested = "".join(f"Content-Type: multipart/mixed; boundary={n}\n\n--{n}\n" for n in range(2000))
    assert readable(f"Subject: x\n{nested}")


PIECES = [
    "<p>",
    "</p>",
    "<style>",
    "<!--",
    "&#xd800;",
    "\0",
    "\n",
    "\n\n",
    "é",
    "=?x?b?",
    "?=",
    "(",
    '"',
    ";",
    "--b",
]
PIECES += [
    "\nSubject: ",
    "\nContent-Type: multipart/related; boundary=b",
    "\nContent-Type: text/html; charset=",
]


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["", "MIME-Version: 1.0\nTo: x"]), st.lists(st.sampled_from(PIECES), max_size=14))
def test_broken_markup_still_gives_a_text(start, pieces):
    readable(start + "".join(pieces)).encode()
