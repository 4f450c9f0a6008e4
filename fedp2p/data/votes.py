"""A text's several annotators give one row."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from fedp2p.data.dataset import join_tags, split_tags
from fedp2p.data.formats.table import Table

# Why a row is not trained on.
NO_LABEL = "no label"
NOT_LISTED = "label not in --labels"
DISPUTED = "annotators disagree"
REJECTED = "the answer was rejected"
MERGED = "merged"  # into the first row of its text, so it is not counted as dropped

WITHDRAWN = frozenset({"rejected", "discarded", "draft", "cancelled", "skipped"})
_ANNOTATOR = re.compile(
    r"(?:.*[:.]|_)?(?:(?:annotator|rater|coder|labell?er)(?:[ _]?(?:id|name))?|worker[ _]?id)"
)
# These may be the texts' authors, unless most texts come again.
_PERSON = re.compile(
    r"(?:.*[:.]|_)?(?:user|worker|judge|reviewer|contributor|participant)(?:[ _]?(?:id|name))?"
)
_STATUS = re.compile(r"(?:assignment|annotation|response)[ _.:]?status")


def majority(votes: Sequence[tuple[str, ...]]) -> tuple[str, ...] | None:
    """The commonest answer, or else the tags that over half of the answers have. None for a tie."""
    (answer, most), *others = Counter(votes).most_common(2)
    if not others or most > others[0][1]:
        return answer
    tags = Counter(tag for vote in votes for tag in vote)
    return tuple(tag for tag, count in tags.items() if count > len(votes) / 2) or None


def _if_voters(people: list[str], texts: list[str]) -> list[str]:
    """The same few people answer about text after text, each once."""
    shared = people and len(set(texts)) <= len(texts) / 2 and len(set(people)) <= len(people) / 2
    return people if shared and len(set(zip(people, texts, strict=True))) == len(texts) else []


def count_votes(
    table: Table,
    names: dict[int, str],
    rows: Sequence[int],
    texts: list[str],
    entries: list[str],
    reasons: list[str],
    multi_label: bool,
) -> None:
    """Where a file has a row for each answer, it changes the rows' `entries` and `reasons` to be dropped.

    `names` are those of the columns that hold neither text nor labels."""

    def cells(pattern: re.Pattern[str]) -> list[str]:
        return next((table.column(at, rows) for at, name in names.items() if pattern.fullmatch(name)), [])

    by_tag = multi_label and "_input_hash" in names.values()  # Prodigy asks about one tag at a time
    annotators = cells(_ANNOTATOR) or _if_voters(cells(_PERSON), texts) or [""] * (len(rows) * by_tag)
    for row, status in enumerate(cells(_STATUS) if annotators else ()):
        reasons[row] = REJECTED if status.lower() in WITHDRAWN else reasons[row]
    any_named, answers = any(annotators), defaultdict[str, list[int]](list)
    for row, annotator in enumerate(annotators):
        if any_named and not (annotator or entries[row] or reasons[row]):
            reasons[row] = NO_LABEL  # nobody has looked at it
        elif reasons[row] in ("", NOT_LISTED):
            answers[texts[row]].append(row)
    for same in answers.values():
        votes = defaultdict[str, set[str]](set)
        for row in same:
            votes[annotators[row]].update(split_tags(entries[row]))
        if len(votes) > 1 or by_tag:
            each = [join_tags(vote) for vote in votes.values()] if by_tag else [entries[row] for row in same]
            chosen = majority(list(map(split_tags, each)))
            for row in same:
                reasons[row] = MERGED
            entries[same[0]] = join_tags(chosen or ())
            reasons[same[0]] = DISPUTED if chosen is None else "" if chosen or multi_label else NOT_LISTED
