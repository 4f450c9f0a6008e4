"""A new peer takes the whole plan of a peer that has accepted it, as far as its own flags allow.

It takes only from a higher standing, and then has that standing itself. So two peers never take from each
other. Between equals, such as two with different commits of one encoder, the plans' order decides.
A founder whose texts aren't English swaps an encoder that nobody named for the multilingual one, and thus
stands just above the peer that it took from.
"""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import structs

from fedp2p.config.plan import Plan, PlanFlags, as_flags, draft
from fedp2p.daemon.planning.completion import Choice, encoder_reason
from fedp2p.daemon.planning.resolution import OfferedPlan, resolve
from fedp2p.daemon.settings import Settings
from fedp2p.data.language import WHOLE, Foreign, default_encoder, why_multilingual
from fedp2p.errors import BadInput
from fedp2p.learner.encoder.hub import cached_snapshot
from fedp2p.learner.encoder.pretrained import RecordedEncoder
from fedp2p.network.endpoints import Endpoint, is_local
from fedp2p.network.mesh.dialling import DialFailed, Dialler
from fedp2p.network.mesh.frames import EncoderReason, JoinRequest, Standing, Terms
from fedp2p.network.mesh.terms import fields_of, plan_of
from fedp2p.storage.checkpoint import last_provenance

log = logging.getLogger(__name__)

ASK_S = 3.0
MAX_FAILURES = 4  # each stops the peer for a download


def first_choice(settings: Settings, foreign: Foreign | None = None) -> Choice:
    """To spare a download, a peer that names no encoder first asks those at --join that need no yes."""
    flags = settings.plan_flags
    if settings.joining:
        return Choice.of(flags, _encoder_of(settings.joining.terms), foreign)
    if "model" not in flags and settings.join and cached_snapshot(default_encoder(foreign)["model"]) is None:
        loop = asyncio.new_event_loop()  # `asyncio.run` would wait for a slow name look-up to end
        asking = [loop.create_task(_terms_at(address, settings)) for address in settings.join]
        answers = loop.run_until_complete(asyncio.gather(*asking))
        loop.close()
        for terms in sorted(filter(None, answers), key=lambda one: one.standing, reverse=True):
            if terms.standing > Standing() and terms.plan.get("federation") == draft(flags).federation:
                return _taken(_fixed(settings), terms, None, foreign)
    if foreign and "model" not in flags:
        log.info("%s", why_multilingual(foreign))
    return Choice.of(flags, _saved_encoder(settings), foreign)


class Adoption:
    """For peers that are met after the start. This peer stops before it takes their plan."""

    def __init__(self, settings: Settings) -> None:
        self.pending: Terms | None = None
        self._flags = _fixed(settings)
        self._failures: dict[str, str] = {}

    def consider(self, choice: Choice, theirs: Terms, was_chosen: bool) -> str:
        """What to add to the differences. Only a peer that a user chose may rename the federation."""
        plan = fields_of(theirs)
        if (theirs.standing, sorted(plan.items())) <= (choice.standing, sorted(choice.fields.items())):
            return ""
        if not was_chosen and plan["federation"] != choice.plan.federation:
            return ""
        try:
            _offer(self._flags, theirs, choice)
        except BadInput as error:
            return f"This peer can't take its plan, as {error}"
        if str(theirs.plan) in self._failures or len(self._failures) >= MAX_FAILURES:
            return self._failures.get(str(theirs.plan), "")
        self.pending = self.pending or theirs
        return "This new peer starts again to take its plan"

    def take(self, current: Choice, use: Callable[[Choice], None]) -> None:
        """The pending plan, if any. `use` may raise `BadInput` too."""
        terms, self.pending = self.pending, None
        if terms:
            try:
                use(_taken(self._flags, terms, current, current.foreign))
            except BadInput as error:
                self._failures[str(terms.plan)] = f"This peer can't take its plan, as {error!s:.700}"


def offered_in(terms: Terms) -> OfferedPlan:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined, unused-ignore]

    flags = structs.asdict(plan_of(terms))
    model = flags.pop("model")
    with suppress(ValueError):
        validate_repo_id(model)
        if not os.path.lexists(model):  # it would be opened in place of the download
            flags["model"] = model
    return OfferedPlan(terms.issuer, flags)


def _fixed(settings: Settings) -> PlanFlags:
    """Rows that were given from Python can't be read again in another way."""
    plan = draft(settings.plan_flags)
    as_read = {"task": plan.task, "labels": plan.labels} if settings.rows or settings.test_rows else {}
    return {**as_read, **settings.plan_flags}


def _saved_encoder(settings: Settings) -> RecordedEncoder | None:
    """That of the checkpoint, unless the flags name another."""
    saved = None if settings.fresh else last_provenance(settings.state_dir)
    if saved is None or saved.plan.model != settings.plan_flags.get("model"):
        return None
    return RecordedEncoder(saved.model_digest, saved.reading_digest, saved.model_commit)


def _offer(flags: PlanFlags, terms: Terms, current: Choice | None) -> tuple[Plan, bool]:
    """The plan to take, and whether its encoder is at hand. Raises `BadInput`."""
    at_hand = current and _has_encoder(current, terms)
    if current and not at_hand and flags.get("model") not in (None, terms.plan.get("model")):
        raise BadInput("--model names another encoder here: drop it, or give it a copy of the federation's")
    own = {**flags, "model": current.plan.model} if current and at_hand else flags
    return resolve(own, offered=offered_in(terms)).plan, bool(at_hand)


def _taken(flags: PlanFlags, terms: Terms, current: Choice | None, foreign: Foreign | None) -> Choice:
    plan, at_hand = _offer(flags, terms, current)
    own, theirs = encoder_reason(flags, foreign), terms.standing.encoder
    standing = Standing(terms.standing.asked, max(own, theirs))
    if foreign and theirs < own < EncoderReason.NAMED:
        log.info("took the plan of %s, but %s", terms.issuer, why_multilingual(foreign))
        wanted = default_encoder(foreign, flags)
        if any(field in flags or getattr(plan, field) != usual for field, usual in WHOLE.items()):
            wanted = {"model": wanted["model"]}  # a user chose how much is read
        return replace(
            Choice.of({}, foreign=foreign), plan=structs.replace(plan, **wanted), standing=standing
        )
    remedy = f"copy the model's folder from {terms.issuer}, and give the copy to --model"
    try:
        choice = current if current and at_hand else Choice.of({"model": plan.model}, _encoder_of(terms))
    except BadInput as error:
        raise BadInput(f"the encoder {plan.model} can't be used here ({error!s:.500}): {remedy}") from error
    if not _has_encoder(choice, terms):
        raise BadInput(f"the federation's {plan.model} differs from the model of that name here: {remedy}")
    before = current.plan if current else draft(flags)
    taken = [field for field in plan.__struct_fields__ if getattr(plan, field) != getattr(before, field)]
    commit = "" if at_hand else choice.provenance.model_commit
    commit = commit and f" (the encoder at commit {commit:.8})"
    log.info("took from %s: %s%s", terms.issuer, as_flags(plan, taken), commit)
    if EncoderReason.DEFAULT < theirs < EncoderReason.NAMED and "model" in taken:
        log.info("the encoder is multilingual, as a founder's texts are not English")
    return replace(choice, plan=plan, standing=standing, foreign=foreign)


def _has_encoder(choice: Choice, terms: Terms) -> bool:
    return (choice.model_digest, choice.reading_digest) == (terms.model_digest, terms.reading_digest)


def _encoder_of(terms: Terms) -> RecordedEncoder:
    return RecordedEncoder(terms.model_digest, terms.reading_digest, terms.model_commit)


async def _terms_at(address: Endpoint, settings: Settings) -> Terms | None:
    key, ways, at_home = Ed25519PrivateKey.generate(), settings.ways, is_local(address.host)
    own = key.public_key().public_bytes_raw()
    with suppress(DialFailed, TimeoutError):  # the running peer tries again, and says what is wrong
        async with asyncio.timeout(ASK_S):
            host, answer = await Dialler(tries_without_proxy=True).visit(
                str(address), "", key, lambda host: JoinRequest(proofs=ways.proofs(own, host, at_home))
            )
        if isinstance(answer, Terms) and ways.admitting(answer.proofs, own, host, at_home):
            return answer
    return None
