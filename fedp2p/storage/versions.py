"""A member's finished models, and its choice of the one that it serves.

A version is one file, which is written once and never changed, so a crash leaves it whole or absent.
The peer and its user's commands both change this store, under one lock. Readers need no lock.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from fedp2p.errors import BadInput
from fedp2p.model import Model
from fedp2p.protocol.records import Origin
from fedp2p.protocol.state.losses import trainers
from fedp2p.protocol.state.state import State
from fedp2p.storage import files
from fedp2p.storage.audit import Audit, today
from fedp2p.storage.checkpoint import (
    NEWEST,
    PREVIOUS,
    Checkpoint,
    Provenance,
    VersionRecord,
    encoded,
    read_checkpoint,
    read_provenance,
)
from fedp2p.storage.files import Damaged, private_folder
from fedp2p.storage.records import Serving
from fedp2p.storage.shortfalls import shortfalls
from fedp2p.storage.table import SERVING
from fedp2p.tasks.choice import built_in_task

VERSIONS = "versions"
LATEST = "latest"
DEFAULT_KEPT = 10


@dataclass(frozen=True, eq=False)
class Version:
    record: VersionRecord
    checkpoint: Checkpoint

    @classmethod
    def of(cls, checkpoint: Checkpoint, place: int = 0) -> "Version":
        """A state whose run has not finished gives a stand-in, with the best model so far."""
        record = checkpoint.provenance.record or _record(checkpoint, place)
        return cls(
            record, Checkpoint(structs.replace(checkpoint.provenance, record=record), checkpoint.state)
        )

    @property
    def name(self) -> str:
        return self.record.version

    @property
    def model(self) -> Model:
        assert self.checkpoint.state.served is not None
        return self.checkpoint.state.served

    @property
    def provenance(self) -> Provenance:
        return self.checkpoint.provenance

    @property
    def finished(self) -> bool:
        return self.checkpoint.state.is_version


def name_of(state: State) -> str:
    assert state.served is not None
    return f"{state.heritage.version}-{state.served.hash[:6] if state.is_version else 'unfinished'}"


class VersionStore:
    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self._folder, self._lock = state_dir / VERSIONS, state_dir / f"{VERSIONS}.lock"
        self._audit = Audit(state_dir)
        self._records: dict[str, VersionRecord] = {}  # by name; they never change

    # Reading

    def stamp(self) -> object:
        """Changes whenever the versions or the choice do, and reads no file."""
        return files.stamp(self.state_dir / SERVING.name), files.stamp(self._folder)

    def kept(self) -> list[VersionRecord]:
        names = {path.name for path in self._folder.glob("[0-9]*-*")}
        records = {name: record for name, record in self._records.items() if name in names}
        for name in names - records.keys():
            provenance = read_provenance(self._folder / name)
            if provenance and provenance.record and provenance.record.version == name:
                records[name] = provenance.record
        self._records = records
        return sorted(records.values(), key=lambda record: record.place)

    def records(self) -> list[VersionRecord]:
        """Oldest first. A folder that no peer of this release has opened has its one model listed."""
        kept = self.kept()
        unkept = None if kept else self._from_checkpoint()
        return [unkept.record] if unkept and unkept.finished else kept

    def serving(self) -> Serving:
        """Before a choice is on record, or if its version is gone, the newest is served."""
        choice, names = self._choice(), [record.version for record in self.kept()]
        return choice if choice.version in names else Serving(version=names[-1] if names else "")

    def find(self, wanted: str) -> VersionRecord:
        """By name, by number, by the start of its hash, or as `latest`."""
        records, word = self.records(), wanted.strip().lower()
        number = word.removeprefix("v")
        found = [one for one in records if number in (one.version, str(one.number))] or [
            one for one in records if len(word) >= 4 and one.hash.startswith(word)
        ]
        found = records[-1:] if word == LATEST else found
        if len(found) == 1 or len({one.hash for one in found}) == 1:
            return found[-1]
        if found:
            raise BadInput(
                f"{wanted} could be {' or '.join(one.version for one in found)}: give the whole name"
            )
        known = (
            f"the versions are {', '.join(one.version for one in records)}" if records else "it has none yet"
        )
        raise BadInput(f"there is no version {wanted} in {self.state_dir}: {known}")

    def open(self, wanted: str | None = None) -> Version | None:
        """By default the served version or, while there is none, the best model of an unfinished run."""
        name = self.find(wanted).version if wanted else self.serving().version
        if not self.kept():
            return self._from_checkpoint()
        try:
            checkpoint = read_checkpoint(self._folder / name)
        except Damaged as error:
            raise BadInput(
                f"version {name} in {self.state_dir} is damaged ({error}): copy {VERSIONS}/{name} from a "
                "backup, or choose another with `fedp2p models use`"
            ) from error
        return Version.of(checkpoint) if checkpoint else self.open(wanted)  # it was dropped just now

    def erasures_done(self, origin: Origin, so_far: int) -> int:
        """How many of a federation's erasures no kept version is older than.

        A federation with a provisional id may have had others. Only the user can tell, and drop those.
        """
        ours = (
            one
            for one in self.kept()
            if one.federation_id == origin.id or (one.provisional and origin.provisional)
        )
        return min((one.erasures for one in ours), default=so_far)

    # Changing

    def keep(self, checkpoint: Checkpoint) -> None:
        with files.locked(self._lock):
            kept = self.kept()
            checkpoint = Checkpoint(structs.replace(checkpoint.provenance, record=None), checkpoint.state)
            version = Version.of(checkpoint, place=kept[-1].place + 1 if kept else 1)
            record = version.record
            ours = [one for one in kept if one.federation_id == record.federation_id]
            # An old checkpoint must not bring back a version that has been dropped.
            outdated = any(one.run > record.run for one in ours)
            # The same model from another federation takes the place of its twin.
            if outdated or any(one.version == record.version for one in ours):
                return
            if kept and self._choice().version != self.serving().version:
                self._write(self.serving())  # or the newcomer would be served unreviewed
            files.write_atomically(private_folder(self._folder) / record.version, encoded(version.checkpoint))
            self._records.pop(record.version, None)
            self._audit.note(
                "version",
                f"Version {record.version} was finished by {', '.join(record.members) or 'its members'}.",
                version=record.version,
                hash=record.hash,
                rows=list(zip(record.members, record.rows, strict=True)),
                labels=len(record.schema),
                metrics=record.metrics and record.metrics.brief(),
                epsilon=record.epsilon,
            )

    def review(self, served: str, candidate: str, objection: str, for_a_loss: bool = False) -> None:
        """Serve the candidate unless there is an objection. Nothing happens if the user has just chosen."""
        with files.locked(self._lock):
            choice = self.serving()
            is_settled = choice.reviewed == candidate and (
                not choice.for_a_loss or choice.passed_over == objection
            )
            if choice.version != served or is_settled or (choice.pinned and not objection):
                return
            if objection:
                self._write(
                    structs.replace(choice, reviewed=candidate, passed_over=objection, for_a_loss=for_a_loss)
                )
                summary = f"Version {candidate} is not served: {objection}."
                self._audit.note("passed over", summary, version=candidate, served=served)
            else:
                self._write(Serving(version=candidate, reviewed=candidate))
                self._audit.note("promoted", f"Version {candidate} is served.", version=candidate)

    def use(self, wanted: str) -> Serving:
        """The user's choice. `latest` also lets later versions be promoted again."""
        if not self.kept() and (unkept := self._from_checkpoint()) and unkept.finished:
            self.keep(unkept.checkpoint)
        with files.locked(self._lock):
            version = self.open(wanted)  # so that a damaged one is never chosen
            assert version is not None
            newest, pinned = self.records()[-1].version, wanted.strip().lower() != LATEST
            why = "" if version.name == newest else f"this member's user chose {version.name}"
            self._write(
                choice := Serving(version=version.name, pinned=pinned, reviewed=newest, passed_over=why)
            )
            summary = f"The user chose version {version.name}{', until further notice' if pinned else ''}."
            self._audit.note("chosen", summary, version=version.name, pinned=pinned)
        return choice

    def drop(self, wanted: str) -> str:
        with files.locked(self._lock):
            name = self.find(wanted).version
            if name == self.serving().version:
                raise BadInput(f"version {name} is served: choose another with `fedp2p models use` first")
            if name == self.records()[-1].version:
                raise BadInput(f"version {name} is the newest, which is always kept: retrain first")
            self._remove(name, "the user asked")
        return name

    def tidy(self, most: int | None = None) -> list[str]:
        """Drops what the served version asks to be erased, then the oldest beyond `most`."""
        with files.locked(self._lock):
            kept, name = self.kept(), self.serving().version
            served = next((one for one in kept if one.version == name), None)
            if served is None:
                return []
            erased = [
                one
                for one in kept
                if one.federation_id == served.federation_id and one.erasures < served.erasures
            ]
            if erased:  # these go first, so that a crash here is made up for
                for path in (*self.state_dir.glob(f"{NEWEST}*.damaged-*"), *self._folder.glob(".*.partial")):
                    files.remove(path)
            if served.erasures:  # an old checkpoint may have become the previous one since
                self._remove_old_checkpoint(served)
            for record in erased:
                self._remove(record.version, f"version {name} erases it")
            spare = [one.version for one in kept[:-1] if one is not served and one not in erased]
            surplus = spare[: max(0, len(kept) - len(erased) - most)] if most else []
            for old in surplus:
                self._remove(old, f"{most} versions are kept")
            return [*(record.version for record in erased), *surplus]

    def _remove_old_checkpoint(self, served: VersionRecord) -> None:
        with suppress(Damaged):
            previous = read_checkpoint(self.state_dir / PREVIOUS)
            if previous is None or previous.state.heritage.erasures >= served.erasures:
                return
        files.remove(self.state_dir / PREVIOUS)

    def _remove(self, name: str, reason: str) -> None:
        files.remove(self._folder / name)
        self._audit.note("dropped", f"Version {name} was dropped, as {reason}.", version=name)

    def _write(self, choice: Serving) -> None:
        SERVING.write(self.state_dir, choice)

    def _choice(self) -> Serving:
        return SERVING.read(self.state_dir) or Serving()

    def _from_checkpoint(self) -> Version | None:
        for name in (NEWEST, PREVIOUS):
            with suppress(Damaged):
                checkpoint = read_checkpoint(self.state_dir / name)
                if checkpoint and (checkpoint.finished or checkpoint.state.served):
                    return Version.of(checkpoint.finished or checkpoint)
        return None


def _record(checkpoint: Checkpoint, place: int) -> VersionRecord:
    state, plan = checkpoint.state, checkpoint.provenance.plan
    heritage, served, epsilon = state.heritage, state.served, state.attendance.epsilon
    assert served is not None
    members = sorted(trainers(state), key=lambda member: member.name)
    return VersionRecord(
        version=name_of(state),
        number=heritage.version,
        hash=served.hash,
        finished=today(),
        members=tuple(member.name for member in members),
        rows=tuple(member.rows for member in members),
        schema=served.schema,
        metrics=state.scoring.served and state.scoring.served.for_a_record(),
        epsilon=epsilon if plan.private and epsilon else None,
        warnings=tuple(shortfalls(built_in_task(plan), state)),
        federation_id=state.origin.id,
        provisional=state.origin.provisional,
        run=state.position.run,
        erasures=heritage.erasures,
        place=place,
    )
