"""Members may join the words of one label differently: `card linking`, `card-linking`, `card_linking`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import combinations, pairwise

from fedp2p.config.plan import FEW_LABELS, MAX_LABELS

_JOINT = re.compile(r"(?<=[^\W_])[ _-](?=[^\W_])")
TYPO_LIKENESS = 0.85
SHORTEST_WITH_A_TYPO = 5


@lru_cache(maxsize=4 * MAX_LABELS)
def spaced(label: str) -> str:
    """What all spellings of a label have in common. A sign, as in `-1` or `a-`, joins no words."""
    return _JOINT.sub(" ", label)


def as_spelt_in(labels: Collection[str], own: Iterable[str]) -> dict[str, str]:
    """Each of `own` that is among `labels`, with its spelling there."""
    known, distinct = set(labels), set(own)
    found = {label: label for label in distinct & known}
    if len(found) < len(distinct):
        spellings = {spaced(label): label for label in sorted(known, reverse=True)}
        apart = _told_apart([distinct])
        for label in distinct - known:
            if spaced(label) in spellings and spaced(label) not in apart:
                found[label] = spellings[spaced(label)]
    return found


def are_among(own: Collection[str], labels: Collection[str]) -> bool:
    return len(as_spelt_in(labels, own)) == len(set(own))


def merged(vocabularies: Sequence[Collection[str]], earlier: Collection[str] = ()) -> tuple[str, ...]:
    """One spelling of each label: the `earlier` one while a member has it, or else the commonest.

    A member that has two spellings itself means two labels by them, so those all stay.
    """
    holders, apart = Counter(label for one in vocabularies for label in one), _told_apart(vocabularies)
    kept = set(earlier)
    chosen: dict[str, str] = {}
    for label in sorted(holders, key=lambda label: (label not in kept, -holders[label], label)):
        chosen.setdefault(label if spaced(label) in apart else spaced(label), label)
    return tuple(sorted(chosen.values()))


@lru_cache(maxsize=4)
def likely_twins(vocabularies: tuple[frozenset[str], ...]) -> tuple[tuple[str, str], ...]:
    """Pairs that may be one label, as they are much alike and no member has both."""
    holders = defaultdict(set)
    for member, labels in enumerate(vocabularies):
        for label in labels:
            holders[label].add(member)
    candidates = sorted(label for label in holders if len(holders[label]) < len(vocabularies))
    if len(candidates) > FEW_LABELS:  # every pair would take too long, so only neighbours are tried
        pairs: Iterable[tuple[str, str]] = pairwise(candidates)
    else:
        pairs = combinations(candidates, 2)
    return tuple(pair for pair in pairs if holders[pair[0]].isdisjoint(holders[pair[1]]) and _alike(*pair))


def _told_apart(vocabularies: Iterable[Collection[str]]) -> set[str]:
    uses = (Counter(map(spaced, vocabulary)) for vocabulary in vocabularies)
    return {label for counts in uses for label, count in counts.items() if count > 1}


def _alike(one: str, other: str) -> bool:
    shorter, longer = sorted((spaced(one), spaced(other)), key=len)
    if re.findall(r"\d+", shorter) != re.findall(r"\d+", longer):
        return False
    words = set(shorter.split())
    if len(words) > 1 and words <= set(longer.split()):
        return True
    if len(longer) < SHORTEST_WITH_A_TYPO:
        return False
    matcher = SequenceMatcher(None, shorter, longer)
    return matcher.quick_ratio() >= TYPO_LIKENESS and matcher.ratio() >= TYPO_LIKENESS
