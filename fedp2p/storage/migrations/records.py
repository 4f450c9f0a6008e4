"""The small records of a state folder, as earlier releases kept them."""

import msgspec

from fedp2p.protocol.state.state import State
from fedp2p.storage.audit import Audit
from fedp2p.storage.given_rows import GivenRows
from fedp2p.storage.requests import StandingRequest


def dated(standing: StandingRequest, state: State | None) -> StandingRequest:
    """A request of format 1 named no run. It was made no later than in its folder's."""
    request = msgspec.structs.replace(standing.request, run=state.position.run if state else 0)
    return StandingRequest(request=request, cache_to_clear=standing.cache_to_clear)


def rows_last_read(audit: Audit) -> GivenRows | None:
    """Before checkpoints of format 4, only the audit record counted a member's rows."""
    counts = [event.facts.get("rows") for event in audit.events() if event.event == "rows"]
    return GivenRows(rows=counts[-1]) if counts and isinstance(counts[-1], int) else None
