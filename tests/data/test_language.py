"""Texts that aren't English are noticed, and codes, names and slang are not taken for a language."""

from functools import cache

import pytest
from py3langid.langid import LanguageIdentifier
from tokenizers import Tokenizer, models, pre_tokenizers

from fedp2p.data.dataset import SAMPLE_TEST
from fedp2p.data.language import default_encoder, foreign_language, foreign_texts, why_unread
from fedp2p.data.reading import read_texts
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from tests.harness.federation import TINY_MODEL

ENGLISH = read_texts(SAMPLE_TEST, None)
GERMAN = ["Wo bleibt mein Paket?", "Die Rechnung ist falsch", "Bitte rufen Sie mich zurück", "Konto gesperrt"]
CHINESE = ["包裹还没有送到", "发票金额不对", "应用一打开就闪退"]
LOAD = cache(LanguageIdentifier.from_model_file)


@pytest.fixture(autouse=True)
def one_identifier(monkeypatch):
    monkeypatch.setattr(LanguageIdentifier, "from_model_file", LOAD)


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (GERMAN, "de"),
        ([text.upper() for text in GERMAN], "de"),
        (CHINESE, "zh"),
        (ENGLISH + GERMAN * 12, "de"),
        (ENGLISH + GERMAN, None),
        (
            ["@user omg sooo tired rn 😭😭 #mondays", "lol ikr, best gig ever 🔥 https://t.example/x1"] * 9,
            None,
        ),
        (
            [f"XJ-{n}B {name}" for n in range(30) for name in ("M8x40 DIN933 A2", "BLK 12PK", "Bosch GSR")],
            None,
        ),
        (["", "42"], None),
        ([], None),
    ],
)
def test_the_language_of_texts(texts, language):
    assert foreign_language(texts) == language


def test_only_long_texts_in_another_language_are_read_in_pieces():
    short, long = foreign_texts(GERMAN), foreign_texts([*GERMAN, *[" ".join(GERMAN * 20)] * 2])
    assert [default_encoder(one)["pieces"] for one in (short, long)] == [1, 4]
    assert default_encoder(long, {"max_length"})["pieces"] == 1
    assert foreign_texts([" ".join(ENGLISH)]) is None


def test_english_needs_no_identifier(monkeypatch):
    monkeypatch.delattr(LanguageIdentifier, "from_model_file")
    assert foreign_language(ENGLISH) is None


def test_an_english_encoder_reads_english_with_emoji_and_nothing_else():
    tokenizer = FolderTokenizer.read(pretrained.locate(TINY_MODEL)).backend
    assert why_unread(tokenizer, [f"{text} 😭 🔥 🎉" for text in ENGLISH], None) == ""
    assert "made for English" in why_unread(tokenizer, GERMAN, "de")
    assert "unknown" in why_unread(tokenizer, CHINESE, "zh")


def test_an_encoder_of_another_language_reads_that():
    words = ["[UNK]", *dict.fromkeys(" ".join(GERMAN).lower().replace("?", "").split())]
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    assert why_unread(tokenizer, GERMAN, "de") == ""
    assert "unknown" in why_unread(tokenizer, ENGLISH, None)
