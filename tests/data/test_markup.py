"""Mail and pages give the words that a person sees, and any other text stays as it is."""

from base64 import b64encode
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedp2p.data import markup
from fedp2p.data.markup import readable
from fedp2p.data.reading import Reading, read_dataset, read_texts
from fedp2p.errors import BadInput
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
    "an image for its HTML": mail(
        then=lambda message: message.add_alternative("<img src=x>", subtype="html")
    ),
    "signed": mail(then=sign),
    "from a mailbox, in crlf": (b"From a@b Mon Mar  3 09:00:00 2025\n" + mail()).replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("kind", MAILS)
def test_a_message_gives_its_subject_and_body_for_training_and_to_a_model(tmp_path, kind):
    (tmp_path / "late").mkdir()
    (tmp_path / "late" / "1.eml").write_bytes(MAILS[kind])
    assert read_dataset([tmp_path], Reading()).texts == [f"{SUBJECT}\n{BODY}"]
    assert list(map(readable, read_texts(tmp_path / "late", None))) == [f"{SUBJECT}\n{BODY}"]


@pytest.mark.parametrize("in_base64", [False, True])
@pytest.mark.parametrize(
    ("label", "codec", "words"),
    [
        ("gb2312", "gbk", "發票"),
        ("shift_jis", "cp932", "請求書①"),
        ("windows-874", "cp874", "ใบแจ้งหนี้"),
        ("iso-8859-1", "cp1252", "“5 €”"),
    ],
)
def test_encodings_are_named_as_mail_programs_name_them(tmp_path, label, codec, words, in_base64):
    subject = body = words.encode(codec)
    head = f"Content-Type: text/plain; charset={label}\n"
    if in_base64:
        body, head = b64encode(body), f"{head}Content-Transfer-Encoding: base64\n"
        subject = b"=?%s?B?%s?=" % (label.encode(), body)
    (tmp_path / "late").mkdir()
    (tmp_path / "late" / "1.eml").write_bytes(b"%sSubject: %s\n\n%s" % (head.encode(), subject, body))
    assert read_dataset([tmp_path], Reading()).texts == [f"{words}\n{words}"]


@pytest.mark.parametrize("length", range(13, 17))
def test_a_mail_that_was_cut_short_keeps_its_first_words(length):
    head = "MIME-Version: 1.0\nContent-Transfer-Encoding: base64\nSubject: Hi\n\n"
    assert readable(head + b64encode(b"My parcel is late").decode()[:length]).startswith("Hi\nMy parcel")


def test_a_body_in_several_parts_is_whole_and_a_plain_reply_is_no_page():
    reply = "Help <help@shop.example> wrote:\n> Try <b>again</b>"

    def go_on(message):
        message.add_attachment(b"PNG", maintype="image", subtype="png", disposition="inline")
        message.add_attachment("a log", filename="log.txt", disposition="inline")
        message.add_attachment(reply, disposition="inline")

    assert readable(mail(then=go_on).decode()) == f"{SUBJECT}\n{BODY}\n{reply}"


def test_a_mailbox_in_a_folder_does_not_pass_for_one_message(tmp_path):
    (tmp_path / "late").mkdir()
    (tmp_path / "late" / "Inbox").write_bytes(MAILS["from a mailbox, in crlf"] * 2)
    with pytest.raises(BadInput, match="late/Inbox: the file is a mailbox"):
        read_dataset([tmp_path], Reading())


@pytest.mark.parametrize(
    ("html", "words"),
    [
        (PAGE, BODY),
        (f"Late again {PAGE}", f"Late again\n{BODY}"),
        ("<table><tr><td>one</td><td>two</td></tr></table>", "one\ntwo"),
        ("Dull.<br /><br />Really dull.", "Dull.\nReally dull."),
        ('see <a href="https://shop.example/x">this</a> page', "see this page"),
        ("<html><body><p>cut sh", "cut sh"),
        ('<div style="max-height:0">Preview</div><p>&zwnj;&nbsp;&zwnj; late</p>', "late"),
        ("<b>Note</b> ask <help@shop.example> if x<y", "Note ask <help@shop.example> if x<y"),
        ("the <title> tag breaks <i>all</i> pages", "the <title> tag breaks all pages"),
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
        "wrap it in <b> and </b>, please",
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
    assert len(readable("MIME-Version: 1.0\nSubject: x\n\n" + "word " * 10**6)) < markup.MAX_MAIL_BYTES
    nested = "".join(f"Content-Type: multipart/mixed; boundary={n}\n\n--{n}\n" for n in range(30))
    assert readable(f"Subject: x\n{nested}") == f"Subject: x\n{nested}"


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
