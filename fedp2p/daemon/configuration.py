"""From a peer's options to its plan and settings."""

import os
import socket
from dataclasses import fields
from pathlib import Path

from fedp2p.config.plan import Plan
from fedp2p.daemon.options import OWN, PeerOptions, with_config_files
from fedp2p.daemon.planning.placement import place
from fedp2p.daemon.settings import DEFAULT_MIN_PEERS, PlainSettings, Settings
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput, printable
from fedp2p.learner.settings import LearnerSettings
from fedp2p.network.admission.certificates import MAX_NAME_CHARS
from fedp2p.network.admission.ways import Ways
from fedp2p.network.endpoints import (
    PEER_PORT,
    STATUS_PORT,
    Endpoint,
    every_interface,
    parse_destination,
    parse_endpoint,
)
from fedp2p.options.machine import read_token
from fedp2p.options.plug_ins import plan_options, refuse_beside_a_task_file
from fedp2p.options.rows import EXTRA_READING, READING
from fedp2p.options.table import Given, items, only
from fedp2p.storage.key import home_key, read_key
from fedp2p.storage.places import saved_key_path
from fedp2p.tasks.rows import check_takes_extra

FOR_TEXTS = ("extra", "answers", "cache_dir", "cache_limit", "predict_for_others", "token_file")


def configure(flags: Given) -> tuple[Plan, Settings]:
    """The plan is a draft, unless it was saved or offered: it is completed once its encoder is here."""
    given = with_config_files(flags)
    options, wanted = PeerOptions(**only(given, OWN)), plan_options(given)
    if wanted.task_file:
        tables = [file.reading for file in (*options.data, options.test) if file]
        for table in (given, *tables):
            refuse_beside_a_task_file(table, (*READING, *EXTRA_READING, *FOR_TEXTS))
    placement = place(options, wanted.flags)
    plan, invite_only = placement.resolution.plan, placement.invite_only
    if options.open and invite_only:
        raise BadInput("an invite-only federation can't be opened: drop --open")
    data = tuple(file.path for file in options.data)
    per_file = tuple((file.path, file.reading) for file in (*options.data, options.test) if file)
    saved_key = saved_key_path() if os.path.lexists(saved_key_path()) else None
    key_file = None if invite_only else options.key_file or saved_key
    listen = _listen(options)
    status_host = listen.host if listen.is_loopback else "127.0.0.1"
    return plan, Settings(
        **{field.name: getattr(options, field.name) for field in fields(PlainSettings)},
        name=placement.name or printable(options.name or _default_name(data))[:MAX_NAME_CHARS].strip(),
        plan_flags=placement.resolution.flags,
        plan_note=placement.resolution.note,
        strategy_file=wanted.strategy_file,
        task_file=wanted.task_file,
        data=data,
        extra=options.extra.path if options.extra else None,
        extra_reading=_extra_reading(options, given, plan),
        test=options.test.path if options.test else None,
        reading=Reading(
            **only(given, READING),
            labels=plan.labels,
            multi_label=plan.multi_label,
            task=plan.task,
            per_file=per_file,
        ),
        listen=listen,
        status=parse_endpoint(options.status or status_host, "--status", STATUS_PORT, status_host),
        join=tuple(parse_destination(one, "--join") for listing in options.join for one in items(listing)),
        advertise=parse_destination(options.advertise, "--advertise") if options.advertise else None,
        mdns=not (options.no_mdns or listen.is_loopback or invite_only),
        min_peers=options.min_peers or placement.min_peers or DEFAULT_MIN_PEERS,
        state_dir=placement.state_dir,
        ways=Ways(
            None if invite_only else home_key(), read_key(key_file) if key_file else None, options.open
        ),
        invite_only=invite_only,
        joining=placement.joining,
        other_membership=placement.other_membership,
        needs_a_yes=placement.needs_a_yes,
        token=read_token(options.token_file),
        allowed_hosts=options.allow_host,
        learner=LearnerSettings(
            options.cache_dir,
            options.device,
            options.threads,
            options.trainer_slots,
            options.trainers,
            cache_bytes=int(options.cache_limit * 1e9),
        ),
    )


def _extra_reading(options: PeerOptions, given: Given, plan: Plan) -> Reading:
    own = dict(options.extra.reading) if options.extra else {}
    own |= {name.removeprefix("extra_"): value for name, value in only(given, EXTRA_READING).items()}
    if options.extra or own:
        check_takes_extra(plan.task)
    if (options.extra or own) and not (options.data and options.extra and own.get("label_map")):
        raise BadInput(
            "--extra needs --data and --extra-label-map, as in negative=1,positive=0: give all three"
        )
    return Reading(**own, labels=plan.labels, multi_label=plan.multi_label)


def _listen(options: PeerOptions) -> Endpoint:
    if options.dial_out_only and options.advertise:
        raise BadInput("--dial-out-only leaves nothing to --advertise: choose one")
    if options.dial_out_only:
        return Endpoint("127.0.0.1", 0)  # where nothing is ever accepted
    host = every_interface()
    return parse_endpoint(host if options.listen is None else options.listen, "--listen", PEER_PORT, host)


def _default_name(data: tuple[Path, ...]) -> str:
    host = socket.gethostname().partition(".")[0]
    return "-".join([host[:30], *(path.stem for path in data[:1])])
