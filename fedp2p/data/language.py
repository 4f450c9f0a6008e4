"""Whether texts are English, and whether an encoder's vocabulary can spell them."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fedp2p.config.plan import DEFAULT_MODEL, MULTILINGUAL_MODEL, PlanFlags

if TYPE_CHECKING:
    from tokenizers import Tokenizer

MOST_FOREIGN = 0.2  # of the texts
MOST_UNKNOWN = 0.1  # of the tokens of their words
SAMPLE_TEXTS = 500
# The multilingual encoder learnt on 128 tokens, and reads long texts best in such pieces.
# Short ones are read whole, as pieces rule out an export for the stock pipeline.
WHOLE, IN_PIECES = {"max_length": 512, "pieces": 1}, {"max_length": 128, "pieces": 4}
_LONG_BYTES = 1000
_SAMPLE_CHARS = 300
_PASSAGE_CHARS = 150  # a few words alone could be of many languages
_LAST_LATIN = "\u024f"
_SURE = 0.8  # lists of codes and names score less
_ENGLISH = ("en", "pcm")  # the identifier takes clipped English for Nigerian Pidgin
_NO_LANGUAGE = "zxx"
_ONLY_ENGLISH = re.compile(
    r"\b(?:the|and|you|your|with|this|that|have|what|how|when|why|not|from|it|can|they|there|were|would"
    r"|should|about|does|please|don|i am|i.m)\b"
)
_CODE = re.compile(r"[\d@#/_]")


class Foreign(NamedTuple):
    """What a member's texts ask of the encoder, if they aren't English."""

    language: str
    are_long: bool = False


def foreign_language(texts: Sequence[str]) -> str | None:
    """The ISO 639 code of the commonest other language, if enough of the texts aren't English."""
    sample = _sample(texts)
    # English words settle most files, without the identifier's second and its 100 MB.
    doubtful = [words for words in sample if not _ONLY_ENGLISH.search(words)]
    if len(doubtful) <= MOST_FOREIGN * len(sample):
        return None
    found = _languages(doubtful)
    foreign = Counter({code: count for code, count in found.items() if code not in (*_ENGLISH, _NO_LANGUAGE)})
    return foreign.most_common(1)[0][0] if foreign.total() > MOST_FOREIGN * len(sample) else None


def foreign_texts(texts: Sequence[str]) -> Foreign | None:
    if not (language := foreign_language(texts)):
        return None
    long = [len(text.encode()) > _LONG_BYTES for text in texts[:: len(texts) // SAMPLE_TEXTS + 1]]
    return Foreign(language, are_long=sum(long) > MOST_FOREIGN * len(long))


def default_encoder(foreign: Foreign | None, given: Container[str] = ()) -> PlanFlags:
    """For a new federation with no --model. The multilingual one reads as many tokens as the English one."""
    if foreign is None:
        return {"model": DEFAULT_MODEL}
    in_pieces = foreign.are_long and "max_length" not in given and "pieces" not in given
    return {"model": MULTILINGUAL_MODEL, **(IN_PIECES if in_pieces else WHOLE)}


def why_multilingual(foreign: Foreign) -> str:
    cause = f"many texts here are not English ({foreign.language})"
    return f"{cause}, so the default encoder is {MULTILINGUAL_MODEL}"


def why_unread(tokenizer: "Tokenizer", texts: Sequence[str], language: str | None) -> str:
    """Empty if the encoder with this tokenizer reads the texts, whose `foreign_language` is given."""
    unknown_id = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")
    words = (re.sub(r"[\W\d_]+", " ", text) for text in _sample(texts))  # few vocabularies have emoji
    ids = [one for text in words for one in tokenizer.encode(text, add_special_tokens=False).ids]
    if (share := sum(one == unknown_id for one in ids) / max(1, len(ids))) > MOST_UNKNOWN:
        return f"{share:.0%} of the texts' tokens are unknown to it"
    if language and _is_english(tokenizer):
        return f"it is made for English, and many of the texts are in another language ({language})"
    return ""


def _is_english(tokenizer: "Tokenizer") -> bool:
    size = tokenizer.get_vocab_size()
    found = _languages(_sample([tokenizer.decode([one]) for one in range(0, size, size // 2000 + 1)]))
    return sum(found[code] for code in _ENGLISH) > found.total() / 2


def _sample(texts: Sequence[str]) -> list[str]:
    """The first words of texts from all over the file, without codes, links and handles."""
    starts = (text[:_SAMPLE_CHARS].lower() for text in texts[:: len(texts) // SAMPLE_TEXTS + 1])
    return [
        " ".join(word for word in one.split() if not (word.isascii() and _CODE.search(word)))
        for one in starts
    ]


def _languages(texts: list[str]) -> Counter[str]:
    """How many of the texts are in each. The identifier is not kept, as it is large."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier, found = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True), Counter[str]()
    for passage in _passages(texts):
        # Two are added up, as Malay and Indonesian or Bosnian and Croatian share the odds.
        (code, first), (_, second), *_ = identifier.rank(words := " ".join(passage))
        other_script = sum(char.isalpha() and char > _LAST_LATIN for char in words) > len(words) / 3
        found[code if first + second >= _SURE or other_script else _NO_LANGUAGE] += len(passage)
    return found


def _passages(texts: Iterable[str]) -> Iterator[list[str]]:
    passage: list[str] = []
    for text in texts:
        passage.append(text)
        if sum(map(len, passage)) >= _PASSAGE_CHARS:
            yield passage
            passage = []
    if passage:
        yield passage
