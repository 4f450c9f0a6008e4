"""One spelling for each label, so that machines agree on it without talking."""

import re
import unicodedata

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_WHOLE_NUMBER = re.compile(r"([+-]?)([0-9]+)(?:(?:\.0*)?(?:e\+?0+)?|,00?)")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?%?")
_TYPED_FULL_STOP = re.compile(r"[^.]*[^\W\d_]\.")

# NaN, a database's NULL, a rule, and spreadsheets' errors in any language: #REF!, #BEZUG!, #NAME?, #N/A, #NV
_MISSING = re.compile(
    r"nan|null|[(\[<]null[)\]>]|[-=_]{3,}|\\n|#[¡¿]?\w[\w/.]*[!?]|#\w[/.]\w\.?|#(?:nv|nd|saknas|getting_data|#{2,})|err:\d{3}"
)
# Among words, these may be real labels: NA for North America, none for no emotion.
_MISSING_AMONG_NUMBERS = frozenset({"na", "n/a", "<na>", "none", "-", "?"})


def canonical_label(raw: str) -> str:
    """Lower case, single spaces, one Unicode form, and whole numbers written plainly: ` 1.0` is `1`."""
    folded = unicodedata.normalize("NFKC", raw.translate(_INVISIBLE)).casefold()
    label = " ".join(unicodedata.normalize("NFKC", folded).replace("\N{MINUS SIGN}", "-").split())
    if number := _WHOLE_NUMBER.fullmatch(label):
        digits = number[2].lstrip("0")
        return (number[1].strip("+") + digits) if digits else "0"
    return label[:-1] if _TYPED_FULL_STOP.fullmatch(label) else label


def missing_markers(labels: set[str]) -> set[str]:
    """Those of a file's labels that stand for an empty cell."""
    missing = set(filter(_MISSING.fullmatch, labels))
    real = labels - missing - _MISSING_AMONG_NUMBERS - {""}
    return missing | (labels & _MISSING_AMONG_NUMBERS if real and all(map(is_number, real)) else set())


def may_be_missing(label: str) -> bool:
    return label in _MISSING_AMONG_NUMBERS or bool(_MISSING.fullmatch(label))


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label))
