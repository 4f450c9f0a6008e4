"""How this start of a peer stands to its invite-only federation."""

from dataclasses import dataclass

from fedp2p.network.admission.invitation import Invitation
from fedp2p.network.mesh.frames import Terms


@dataclass(frozen=True)
class Joining:
    """An invitation that its issuer has accepted, and that is not used yet."""

    invitation: Invitation
    address: str
    terms: Terms


@dataclass(frozen=True)
class InviteOnly:
    joining: Joining | None = None  # without it, a state folder that is in no federation founds one
    dials_out_only: bool = False
