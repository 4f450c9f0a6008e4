"""From a file's spans to those that are trained on. Each is kept, or counted under a rule."""

from collections import Counter
from collections.abc import Collection
from enum import Enum

from fedp2p.config.plan import MAX_LABEL_CHARS
from fedp2p.data.dataset import EVERY_TAG, Dataset
from fedp2p.data.labels import canonical_label
from fedp2p.data.options import Reading
from fedp2p.data.reading import NO_TEXT
from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import BadInput, listed, plural
from fedp2p.tasks.entities.reading.documents import Corpus, Document, GivenSpan
from fedp2p.tasks.entities.reading.offsets import Placed, is_within, placed, repeats_its_text
from fedp2p.tasks.entities.spans import Span, join_spans
from fedp2p.tasks.entities.words import is_inside_word

_ENOUGH_SPANS = 12  # to judge a whole file by
_LONG_TAIL = 20  # of texts with no entity
_GIVE_QUOTES = 'give each span its own text, as in {"start": 8, "end": 12, "label": "place", "text": "Oslo"}'


class Rule(Enum):
    """What is counted, and what is done about it."""

    OUTSIDE = "spans that pass the text's end or run backwards", "their texts are dropped"
    MISQUOTED = "spans whose own text is not at their offsets", "their texts are dropped"
    UNKNOWN = (
        "texts whose offsets may count an emoji or CRLF as one or as two",
        f"they are dropped, unless you {_GIVE_QUOTES}",
    )
    OVERLAPPING = "spans that overlap another", "the longer is kept, or else the first"
    CUTTING = "spans that cut a word", "they are trained on as whole words, and scored as given"
    PADDED = "spans that begin or end in white space", "it is left out of them"
    BLANK = "spans with no character or no kind", "they are left out"
    UTF16 = "texts whose offsets count an emoji as two", "they are converted"
    CRLF = "texts whose offsets count CRLF as one", "they are converted"
    INCLUSIVE = "texts whose spans give their last character as their end", "they are converted"


# An entity is somewhere in such a text, so without that span it would teach the opposite.
_DROPPED = {
    Rule.OUTSIDE: "a span passes the text's end or runs backwards",
    Rule.MISQUOTED: "a span's own text is not at its offsets",
    Rule.UNKNOWN: "the offsets may count an emoji or CRLF as one or as two",
}


class _Findings:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self._first = corpus, dict[Rule, Document]()
        self.counts = Counter[Rule]()

    def add(self, rule: Rule, document: Document, count: int = 1) -> None:
        if count:
            self.counts[rule] += count
            self._first.setdefault(rule, document)

    def about(self, rule: Rule) -> str:
        return f"{rule.value[0]}: {self.counts[rule]:,}, first at {self._corpus.place(self._first[rule])}"


def usable_rows(corpus: Corpus, reading: Reading) -> tuple[Dataset, set[str]]:
    """The file's rows, and its kinds before they were renamed."""
    for document in corpus.documents:
        document.dropped = document.dropped or ("" if document.text.strip() else NO_TEXT)
    findings = _Findings(corpus)
    documents = _in_code_points([one for one in corpus.documents if not one.dropped], corpus, findings)
    _check_kinds(documents, corpus)
    found = {raw: canonical_label(raw) for raw in {span.label for one in documents for span in one.spans}}
    kinds = _renamed(found, reading)
    named = None if reading.annotates == EVERY_TAG else reading.annotates
    annotated = as_spelt_in(named or (), kinds.values())
    entries = [join_spans(_kept(one, kinds, annotated, findings)) for one in documents]
    rules = [rule for rule in Rule if findings.counts[rule]]
    dataset = Dataset(
        [one.text for one in documents],
        entries,
        (corpus.text_column,),
        corpus.label_column,
        Counter(one.dropped for one in corpus.documents if one.dropped),
        multi_label=True,
        warnings=(
            *(f"{findings.about(rule)}; {rule.value[1]}" for rule in rules),
            *_unfinished(documents, corpus),
            *_unmatched(reading, kinds.values()),
        ),
        changed={rule.value[0]: findings.counts[rule] for rule in rules if rule not in _DROPPED},
        positions=[one.position for one in documents],
        kept=[one.kept for one in documents] if corpus.kept_names else (),
        kept_names=corpus.kept_names,
        groups=[one.group for one in documents] if any(one.group for one in documents) else (),
    )
    return dataset, set(found.values())


def _in_code_points(documents: list[Document], corpus: Corpus, findings: _Findings) -> list[Document]:
    """Those whose spans can be found. Raises if the file's offsets as a whole make no sense."""
    if not corpus.has_offsets:
        return documents
    for document, place in zip(documents, placed(documents), strict=True):
        if rule := _fault(document, place, findings):
            document.dropped = _DROPPED[rule]
        elif place and place.spans != document.spans:
            document.spans = place.spans
            for rule, applies in zip((Rule.INCLUSIVE, Rule.CRLF, Rule.UTF16), place.counting, strict=True):
                findings.add(rule, document, applies)
    marked = [one for one in documents if one.spans]
    if (lost := sum(bool(one.dropped) for one in marked)) > len(marked) / 2:
        rule = max(_DROPPED, key=findings.counts.__getitem__)
        advice = _GIVE_QUOTES if rule is Rule.UNKNOWN else "give the texts exactly as they were annotated"
        raise BadInput(
            f"the offsets can't be used in {lost:,} of {plural(len(marked), 'text')} with entities "
            f"({findings.about(rule)}); {advice}"
        )
    documents = [one for one in documents if not one.dropped]
    unquoted = [(one, span) for one in documents for span in one.spans if span.quote is None]
    astray = [one for one, span in unquoted if is_inside_word(one.text, span.start)]
    if len(unquoted) >= _ENOUGH_SPANS and len(astray) > len(unquoted) / 4:
        raise BadInput(
            f"{len(astray):,} of {len(unquoted):,} spans begin inside a word, first at "
            f"{corpus.place(astray[0])}, so the offsets may count bytes or tokens, or the texts have "
            f"changed; count characters from 0 or, if the spans are right, {_GIVE_QUOTES}"
        )
    return documents


def _fault(document: Document, place: Placed | None, findings: _Findings) -> Rule | None:
    text = document.text
    if place is None:
        counts = {Rule.UNKNOWN: 1}
    elif not place.misfits:
        return None
    else:
        counts = {
            Rule.OUTSIDE: sum(not is_within(text, span) for span in place.spans),
            Rule.MISQUOTED: sum(
                is_within(text, one) and not repeats_its_text(text, one) for one in place.spans
            ),
        }
    for rule, count in counts.items():
        findings.add(rule, document, count)
    return next((rule for rule, count in counts.items() if count), None)


def _check_kinds(documents: list[Document], corpus: Corpus) -> None:
    """Their names are sent to the other members, so they must not be the entities themselves."""
    spans = [(one, span) for one in documents for span in one.spans]
    if long := next((one for one, span in spans if len(canonical_label(span.label)) > MAX_LABEL_CHARS), None):
        raise BadInput(f"{corpus.place(long)} has a kind of over {MAX_LABEL_CHARS} characters; shorten it")
    own = Counter(span.label for one, span in spans if span.label == one.text[span.start : span.end])
    if len(own) > 2 and own.total() > len(spans) / 2:
        raise BadInput("most spans have their own text where their kind should be; give [start, end, kind]")


def _renamed(found: dict[str, str], reading: Reading) -> dict[str, str]:
    """Each kind that is kept, by its name in the file."""
    new = {canonical_label(old): canonical_label(one) for old, one in reading.label_map.items()}
    kinds = {raw: new.get(kind, kind) for raw, kind in found.items()}
    if reading.labels is None:
        return kinds
    kept = as_spelt_in(set(map(canonical_label, reading.labels)), kinds.values())
    return {raw: kind for raw, kind in kinds.items() if kind in kept}


def _kept(
    document: Document, kinds: dict[str, str], annotated: Collection[str], findings: _Findings
) -> list[Span]:
    text, spans = document.text, dict[Span, None]()
    for given in document.spans:
        if given.label not in kinds:
            continue
        span = _trimmed(text, given, kinds[given.label])
        if span.start >= span.end or not span.label:
            findings.add(Rule.BLANK, document)
        else:
            findings.add(Rule.PADDED, document, span[:2] != given[:2])
            spans[span] = None
    kept, taken = [], bytearray(len(text))
    # A kind that --annotates is about to remove must not displace another.
    for span in sorted(spans, key=lambda one: (one.label not in annotated, one.start - one.end, one.start)):
        if taken.find(1, span.start, span.end) >= 0:
            findings.add(Rule.OVERLAPPING, document)
            continue
        taken[span.start : span.end] = b"\1" * (span.end - span.start)
        findings.add(
            Rule.CUTTING, document, is_inside_word(text, span.start) or is_inside_word(text, span.end)
        )
        kept.append(span)
    return kept


def _trimmed(text: str, span: GivenSpan, kind: str) -> Span:
    marked = text[span.start : span.end]
    return Span(span.end - len(marked.lstrip()), span.start + len(marked.rstrip()), kind)


def _unmatched(reading: Reading, kept: Collection[str]) -> list[str]:
    """A mistyped name in --labels would leave a kind out unnoticed."""
    asked = set(map(canonical_label, reading.labels or ()))
    lacking = asked - as_spelt_in(kept, asked).keys()
    return [f"--labels names {listed(lacking)}, which no span here has"] if lacking else []


def _unfinished(documents: list[Document], corpus: Corpus) -> list[str]:
    """doccano exports a text that nobody has opened just like one with no entity."""
    marked = [at for at, one in enumerate(documents) if one.spans]
    tail = len(documents) - 1 - marked[-1] if marked else 0
    if tail < _LONG_TAIL or tail * len(marked) / (marked[-1] + 1) < _LONG_TAIL:
        return []
    return [
        f"the last {tail:,} texts, from {corpus.place(documents[-tail])}, have no entity and are trained on "
        "as such; if nobody has annotated them yet, take them out"
    ]
