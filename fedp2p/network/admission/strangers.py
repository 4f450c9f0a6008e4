"""The peers that were met lately and are no members."""

from collections import Counter
from dataclasses import dataclass

from fedp2p.network.admission.register import Register
from fedp2p.protocol.concurrency import now

MAX_STRANGERS = 64
FORGET_S = 45.0


@dataclass
class Stranger:
    name: str
    host: str
    address: str  # only its host, unless it was dialled
    fingerprint: str  # as it is shown
    was_dialled: bool  # so mDNS or the user has named it, and it listens
    is_welcome: bool = False  # here, so it waits for its own user's yes, or for `problem` to be mended
    problem: str = ""
    met_at: float = 0.0


class Strangers:
    def __init__(self, register: Register) -> None:
        self._register = register
        self._met: dict[bytes, Stranger] = {}  # by public key

    @property
    def all(self) -> list[Stranger]:
        """In the order of their first meeting, but those of a crowded host last."""
        for key, one in list(self._met.items()):
            holder = self._register.holder_of(key)
            if now() - one.met_at > FORGET_S or (holder and holder.member_id in self._register.members):
                del self._met[key]
        crowds = Counter(one.host for one in self._met.values())
        return sorted(self._met.values(), key=lambda one: (crowds[one.host], not one.was_dialled))

    @property
    def pending(self) -> list[Stranger]:
        return [one for one in self.all if not (one.is_welcome or one.fingerprint in self._register.consents)]

    def note(self, public_key: bytes, stranger: Stranger) -> None:
        """A flood displaces only its own host's, and of those first the ones that nobody has dialled."""
        stranger.met_at, met = now(), self._met
        if known := met.get(public_key):
            if stranger.is_welcome:
                stranger.problem = stranger.problem or known.problem  # or it would vanish while a dial lasts
            if known.was_dialled and not stranger.was_dialled:
                stranger.was_dialled, stranger.host, stranger.address = True, known.host, known.address
        met[public_key] = stranger
        for key, one in list(met.items()) if stranger.was_dialled else ():
            if one is not stranger and one.address == stranger.address:  # it has taken that one's place
                del met[key]
        if len(met) > MAX_STRANGERS:
            crowds = Counter(one.host for one in met.values())
            del met[min(met, key=lambda key: (-crowds[met[key].host], met[key].was_dialled, met[key].met_at))]
