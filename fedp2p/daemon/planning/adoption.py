"""A new peer takes the encoder of the federation that it meets, and the settings that go with an encoder.

It takes them from a peer of higher standing, and then has that standing itself. So two peers never take
from each other. Nothing else in a plan is ever taken, and nothing that the user gave. A name on Hugging
Face leaves the commit open, and new peers of one standing settle on the commit with the higher digests.
"""

import asyncio
import logging
import os
from dataclasses import replace
from typing import get_args

from fedp2p.config.option import as_key
from fedp2p.config.plan import (
    DEFAULT_MODEL,
    ENCODER_SETTINGS,
    READING,
    PlanFlags,
    as_flags,
    draft,
    encoder_settings,
    shared_fields,
)
from fedp2p.daemon.planning.completion import Choice, new_plan
from fedp2p.daemon.planning.resolution import OfferedPlan
from fedp2p.daemon.settings import Settings
from fedp2p.errors import BadInput
from fedp2p.learner.encoder.hub import cached_snapshot
from fedp2p.learner.encoder.pretrained import RecordedEncoder
from fedp2p.network.client import HttpTransport
from fedp2p.network.tls import tls_from
from fedp2p.network.wire import Meter
from fedp2p.protocol.environment import Unreachable
from fedp2p.protocol.messages import Envelope, Hello, Inquiry
from fedp2p.protocol.records import Position, Standing
from fedp2p.storage.saved_plan import trained_with

log = logging.getLogger(__name__)

ASK_S = 0.4
ASK_BEFORE_DOWNLOAD_S = 3.0  # an answer may spare the download of the default encoder
MAX_FAILURES = 4  # each stops the peer for a download, and any stranger can name an encoder
NOBODY = "0" * 64
ENCODER_FIELDS = {"model", READING}


def first_choice(settings: Settings) -> Choice:
    """A peer that names no encoder asks those at --join before it fetches any."""
    flags = settings.plan_flags
    if joining := settings.invite_only and settings.invite_only.joining:
        terms = joining.terms
        return Choice.of(flags, RecordedEncoder(terms.model_digest, terms.reading_digest, terms.model_commit))
    if "model" in flags or not settings.join:
        return Choice.of(flags, _saved_encoder(settings))
    ours = shared_fields(draft(flags), "")
    greetings = [
        hello
        for hello in _ask(settings)
        if _outranks(hello, "default") and hello.plan.get("federation") == ours["federation"]
    ]
    if not greetings:
        return Choice.of(flags)

    def merit(hello: Hello) -> tuple[bool, bool, bool]:
        fits = _differing(ours, hello) <= _open_fields(flags, encoder=True)
        return fits, not _refusal_to_fetch(hello), hello.standing == "trained"

    return _taken(flags, max(greetings, key=merit), None)


class Adoption:
    """For peers that are met after the start. This peer stops before it takes their encoder."""

    def __init__(self, flags: PlanFlags) -> None:
        self.pending: Hello | None = None
        self._flags = flags
        self._failures: dict[tuple[str, RecordedEncoder], str] = {}

    def consider(self, choice: Choice, hello: Hello) -> str:
        """What to say of a peer whose plan differs, if the encoder is all that keeps this one from it."""
        differing = _differing(choice.fields, hello)
        other_commit = hello.model_source == choice.plan.model and bool(differing & ENCODER_FIELDS)
        tied = other_commit and hello.standing == choice.standing != "trained"
        if not (
            _outranks(hello, choice.standing) or (tied and _digests(hello.plan) > _digests(choice.fields))
        ):
            return ""
        if differing - _open_fields(self._flags, encoder=other_commit or choice.standing == "default"):
            return ""
        if failure := self._failures.get(_encoder_of(hello)):
            return failure
        if differing & ENCODER_FIELDS and (reason := _refusal_to_fetch(hello)):
            return reason
        if len(self._failures) >= MAX_FAILURES:
            return ""
        self.pending = self.pending or hello
        return "it reads texts in another way, so this new peer starts again to match it"

    def take(self, choice: Choice) -> Choice:
        """The same choice again if the pending encoder can't be had."""
        assert self.pending is not None
        hello, self.pending = self.pending, None
        try:
            return _taken(self._flags, hello, choice)
        except BadInput as error:
            self._failures[_encoder_of(hello)] = str(error)
            return choice


def _saved_encoder(settings: Settings) -> RecordedEncoder | None:
    """That of the checkpoint, unless the flags name another."""
    is_kept = not settings.fresh and os.path.isdir(settings.state_dir)  # noqa: PTH112 (never raises)
    saved = trained_with(settings.state_dir) if is_kept else None
    if saved is None or saved.plan.model != settings.plan_flags.get("model"):
        return None
    return RecordedEncoder(saved.model_digest, saved.reading_digest, saved.model_commit)


def _taken(flags: PlanFlags, hello: Hello, current: Choice | None) -> Choice:
    at_hand = None if current is None or _differing(current.fields, hello) & ENCODER_FIELDS else current
    model = at_hand.plan.model if at_hand else hello.model_source
    offered = OfferedPlan(hello.member.name, {"model": model, **encoder_settings(hello.plan)}, whole=False)
    if at_hand:
        choice = replace(at_hand, plan=new_plan(flags, at_hand.model_folder, offered))
    else:
        choice = _fetched(flags, offered, hello)
    words = [as_flags(choice.plan, [field for field in offered.flags if field not in flags])]
    if choice.model_commit and (current is None or current.model_commit != choice.model_commit):
        words.append(f"(the encoder at commit {choice.model_commit:.8})")
    log.info("took from %s: %s", hello.member.name, " ".join(words))
    return replace(choice, standing=hello.standing)


def _fetched(flags: PlanFlags, offered: OfferedPlan, hello: Hello) -> Choice:
    if reason := _refusal_to_fetch(hello):
        raise BadInput(reason)
    try:
        choice = Choice.of(flags, _encoder_of(hello)[1], offered)
    except BadInput as error:
        raise BadInput(_refusal(hello, f"can't be used here ({error!s:.500})")) from error
    if _differing(choice.fields, hello) & ENCODER_FIELDS:
        raise BadInput(_refusal(hello, "differs from the model that has that name here"))
    return choice


def why_unfetchable(source: str) -> str:
    """What is wrong with a name that another peer gives for its encoder, if anything."""
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined, unused-ignore]

    if not source:
        return "is a folder on that machine"
    try:
        validate_repo_id(source)
    except ValueError:
        return "has no valid Hugging Face name"
    # It would be opened in place of the download.
    return "has the name of a file or folder here" if os.path.lexists(source) else ""


def _refusal_to_fetch(hello: Hello) -> str:
    problem = why_unfetchable(hello.model_source)
    return problem and _refusal(hello, problem)


def _refusal(hello: Hello, problem: str) -> str:
    return (
        f"the encoder of {hello.member.name}, {hello.model_source or hello.model_name}, {problem}: "
        "copy that peer's model folder to this machine, and give the copy to --model"
    )


def _outranks(hello: Hello, standing: Standing) -> bool:
    order = get_args(Standing)
    return order.index(hello.standing) > order.index(standing)


def _open_fields(flags: PlanFlags, *, encoder: bool) -> set[str]:
    settings = {as_key(field) for field in ENCODER_SETTINGS if field not in flags}
    return settings | (ENCODER_FIELDS if encoder else set())


def _differing(ours: dict[str, str], hello: Hello) -> set[str]:
    return {field for field in ours | hello.plan if ours.get(field) != hello.plan.get(field)}


def _digests(fields: dict[str, str]) -> tuple[str, str]:
    return fields.get("model", ""), fields.get(READING, "")


def _encoder_of(hello: Hello) -> tuple[str, RecordedEncoder]:
    return hello.model_source, RecordedEncoder(*_digests(hello.plan), hello.model_commit)


def _ask(settings: Settings) -> list[Hello]:
    has_default = cached_snapshot(DEFAULT_MODEL) is not None
    loop = asyncio.new_event_loop()  # `asyncio.run` would wait for a slow name look-up to end
    try:
        return loop.run_until_complete(_greetings(settings, ASK_S if has_default else ASK_BEFORE_DOWNLOAD_S))
    finally:
        loop.close()


async def _greetings(settings: Settings, timeout_s: float) -> list[Hello]:
    transport = HttpTransport(tls_from(settings.key).client if settings.key else None, Meter())

    async def greeting(address: str) -> object:
        try:
            return (
                await transport.call(address, Envelope(NOBODY, None, Position(), Inquiry()), timeout_s)
            ).message
        except Unreachable:
            return None  # the running peer tries again, and says what is wrong

    try:
        answers = await asyncio.gather(*(greeting(str(address)) for address in settings.join))
    finally:
        await transport.close()
    return [answer for answer in answers if isinstance(answer, Hello)]
