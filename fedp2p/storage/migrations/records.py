"""The small records of a state folder, as earlier releases kept them."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from fedp2p.privacy.disclosure import HEAD, UNKNOWN_SUM, Claims
from fedp2p.storage.audit import Audit
from fedp2p.storage.checkpoint import last_checkpoint, last_provenance
from fedp2p.storage.files import Damaged, read_record
from fedp2p.storage.records import GivenRows, Keys, Saved

OlderRecord = dict[str, Any]
Migration = Callable[[OlderRecord, Path], OlderRecord]  # given its state folder


def request(stored: OlderRecord, folder: Path) -> OlderRecord:
    """Format 1 named no run. The request was made no later than in its folder's."""
    saved = last_checkpoint(folder)
    return stored | {"request": stored["request"] | {"run": saved.state.position.run if saved else 0}}


def rows_last_read(folder: Path) -> GivenRows | None:
    """Before checkpoints of format 4, only the audit record counted a member's rows."""
    provenance = last_provenance(folder)
    if provenance is None or provenance.format >= 4:
        return None
    counts = [event.facts.get("rows") for event in Audit(folder).events() if event.event == "rows"]
    return GivenRows(rows=counts[-1]) if counts and isinstance(counts[-1], int) else None


def receipt(stored: OlderRecord, folder: Path) -> OlderRecord:
    """Format 1 marked no former members, and left out those whose names had come back."""
    saved, holders = last_checkpoint(folder), stored["holders"]
    if saved is None or saved.state.origin.id != stored["federation_id"]:
        return stored
    former = {one.id: {"name": one.name, "former": True} for one in saved.state.heritage.former}
    return stored | {"holders": former | {key: former.get(key, {}) | holders[key] for key in holders}}


def summed(stored: OlderRecord, _folder: Path) -> OlderRecord:
    """Format 1 listed inputs with no roster, and an upgrade to format 3 gave their head no row counts."""
    claims = msgspec.convert(stored, Claims)
    rosters = dict.fromkeys(stored.get("keys", ()), UNKNOWN_SUM.roster) | claims.rosters
    is_uncounted = HEAD in rosters and all(one.roster != rosters[HEAD] for one in claims.heads)
    return {"rosters": rosters, "heads": (*claims.heads, UNKNOWN_SUM) if is_uncounted else claims.heads}


def was_exposed(claims: Claims) -> bool:
    """Format 1 had no record of what was sent, and listed "unmasked RUN" among its inputs."""
    return any(name.startswith("unmasked ") for name in claims.rosters)


def register(stored: OlderRecord, folder: Path) -> OlderRecord:
    """Format 1 kept the ends of invitations out of the register, and its certificates named none."""
    saved = msgspec.convert(stored, Saved)
    signed = saved.register()
    known = set(signed.signed_records)
    with suppress(Damaged):  # whoever needs the keys says so
        keys = read_record(folder / "member-keys.json", Keys, 1)
        for old, issued in zip(stored["invitations"], saved.invitations, strict=True):
            if keys and keys.member_id in signed.certificates and (old["withdrawn"] or issued.used_by):
                signed.withdraw(issued.secret_digest, 0, keys.signer(signed), used=bool(issued.used_by))
    ends = [one for digest, one in signed.signed_records.items() if digest not in known]
    invitations = [old | {"may_be_unnamed": True} for old in stored["invitations"]]
    return stored | {"deeds": [*saved.signed_records, *ends], "invitations": invitations}
