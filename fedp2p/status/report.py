"""The body of `GET /status`. Fields may be added, and the changelog lists any that go."""

from typing import Literal

from msgspec import Struct, field

from fedp2p.privacy.statement import Privacy
from fedp2p.tasks.classifier.scores.gain import Comparison
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.file.scores import TaskScores
from fedp2p.tasks.own.records import Correspondence

PeerState = Literal["preparing", "waiting", "training", "done", "failed"]


class MemberStatus(Struct, frozen=True, kw_only=True):
    name: str
    id: str = ""
    address: str
    state: PeerState
    rows: int = 0
    labels: tuple[str, ...] = ()  # the first of them, if many members have many
    label_count: int = 0
    round: int | None = None  # these three are none unless it has told this peer lately
    progress: float | None = None
    model_hash: str | None = None


class AdmittedMember(Struct, frozen=True, kw_only=True):
    name: str  # a removed member's may be given out again
    id: str = ""
    fingerprint: str
    admin: bool
    removed: bool
    path: Literal["self", "direct", "relayed", "idle", "none"]  # idle: it is live, and no link is needed now
    via: str | None = None  # the relay's name
    address: str | None = None  # that was dialled, or the host that called; or this peer's own
    last_contact_s: float | None = None  # ago; none since this peer started
    problem: str = ""  # why there is no path


class MembershipStatus(Struct, frozen=True, kw_only=True):
    fingerprint: str  # the founder's, if it is invite-only
    invite_only: bool = True
    members: tuple[AdmittedMember, ...]  # absent and removed ones too
    sole_relay: str | None = None

    @property
    def has_removed_this_peer(self) -> bool:
        return any(one.removed for one in self.members if one.path == "self")

    def address_of(self, member_id: str) -> str:
        """Or, where there is none, the way to that member."""
        member = next((one for one in self.members if one.id == member_id), None)
        return member.address or (f"via {member.via}" if member.via else "") if member else ""


class PendingPeer(Struct, frozen=True):
    """A peer that was met, and that no member's user has accepted."""

    name: str
    address: str
    fingerprint: str


class RefusedPeer(Struct, frozen=True):
    """A peer that was seen and is no member: its plan differs, or it can't be reached."""

    address: str
    reason: str


class Traffic(Struct, frozen=True, kw_only=True):
    sent_bytes: int = 0
    received_bytes: int = 0
    refused_messages: int = 0


class GossipStatus(Struct, frozen=True, kw_only=True):
    partners: tuple[str, ...]  # in this peer's last group, by name
    exchanges: int  # the terms that this peer has given
    chair: str = ""


class AnswersStatus(Struct, frozen=True, kw_only=True):
    """Whose labels this peer answers in."""

    labels: Literal["own", "shared"]
    label_count: int
    own_head: bool  # the head holds this member's rows
    reason: str
    metrics: Metrics | None = None  # on this member's rows, where the federation's don't speak for it
    correspondence: tuple[Correspondence, ...] = ()


class DataStatus(Struct, frozen=True, kw_only=True):
    """What `--epsilon` withholds is none."""

    rows: int | None
    dropped: int | None = None
    long_rows: int | None = None  # that pass the token limit, and are read only in part


class VersionStatus(Struct, frozen=True, kw_only=True):
    version: str
    hash: str
    finished: str
    members: tuple[str, ...]
    label_count: int
    metrics: Metrics | None  # without classes and confusions
    served: bool
    scores: TaskScores | None = None  # in place of `metrics`, for a task file


class ErasureStatus(Struct, frozen=True, kw_only=True):
    """Who has dropped the versions from before `version`, and who is not known to have."""

    version: str
    dropped: tuple[str, ...]
    holding: tuple[str, ...]


class LabelStatus(Struct, frozen=True, kw_only=True):
    label: str
    members: tuple[str, ...]
    other_spellings: tuple[str, ...] = ()


class Delays(Struct, frozen=True):
    """Of the requests that were answered."""

    count: int = 0
    seconds: float = 0.0  # in all
    within: tuple[tuple[float, int], ...] = ()  # a time, and how many took no longer


class AnswerCounts(Struct, frozen=True, kw_only=True):
    """Of one version's answers, repeats included."""

    version: str
    texts: int
    low_scoring: int
    strange: int
    unlabelled: int
    labels: tuple[tuple[str, int], ...]  # commonest first
    other_labels: int  # answers with a label that had no place left in `labels`


class TextShares(Struct, frozen=True, kw_only=True):
    texts: int
    low_scoring: float
    strange: float


class DriftStatus(Struct, frozen=True, kw_only=True):
    drifted: bool
    evidence: float  # the flag goes up at 1, and down at 0
    baseline: Literal["validation", "first"] | None  # with none, only strange texts count
    low_score: float  # a score below it is low
    recent: TextShares | None  # without repeats
    validation: TextShares | None
    first: TextShares | None  # of the first texts, once they stand in for too few validation rows


class UsageStatus(Struct, frozen=True, kw_only=True):
    """Of `POST /predict`, since the start."""

    requests: dict[str, int] = {}  # by status code
    delays: Delays = Delays()
    answers: AnswerCounts | None = None
    drift: DriftStatus | None = None


class Status(Struct, frozen=True, kw_only=True):
    name: str
    federation: str
    mode: Literal["aggregate", "gossip"]
    state: PeerState
    detail: str
    round: int = 0
    rounds: int = 0
    run: int = 0
    model_hash: str | None = None
    labels: tuple[str, ...] = ()
    aggregator: str | None = None
    members: tuple[MemberStatus, ...] = ()
    membership: MembershipStatus | None = None
    pending: tuple[PendingPeer, ...] = ()
    accept_command: str = ""  # with a pending peer's fingerprint added, it says yes
    accept_note: str = ""  # what a yes gives
    refused: tuple[RefusedPeer, ...] = ()
    metrics: Metrics | None = None
    # A task file's name in the plan, and what it has in place of `metrics`, `test` and `history`.
    task_file: str | None = None
    scores: TaskScores | None = None
    test_scores: TaskScores | None = None
    score_history: tuple[TaskScores, ...] = ()
    test: Metrics | None = None
    history: tuple[Metrics, ...] = ()  # without classes and confusions
    traffic: Traffic = Traffic()
    privacy: Privacy
    gossip: GossipStatus | None = None
    answers: AnswersStatus | None = None
    usage: UsageStatus = field(default_factory=UsageStatus)
    comparison: Comparison | None = None
    data: DataStatus | None = None
    noisy_rows: bool = False  # those of `data` and `members`
    progress: float | None = None  # 0 to 1, of preparing or of the run
    seconds_left: float | None = None
    warnings: tuple[str, ...] = ()
    version: str = ""  # of fedp2p
    served_version: str | None = None
    pinned: bool = False
    scored_version: str | None = None  # of `metrics`, `history`, `labels` and `model_hash`
    versions: tuple[VersionStatus, ...] = ()  # oldest first
    erasure: ErasureStatus | None = None
    label_holders: tuple[LabelStatus, ...] = ()  # until a run starts
    likely_twins: tuple[tuple[str, str], ...] = ()
