"""States changed by hand."""

from dataclasses import fields, replace

RECORDS = ("progress", "heritage", "attendance", "scoring")


def changed(state, **changes):
    """Each change goes to the record of the state that has a field of its name."""
    for name, value in changes.items():
        (record,) = (one for one in RECORDS if name in {field.name for field in fields(getattr(state, one))})
        state = replace(state, **{record: replace(getattr(state, record), **{name: value})})
    return state
