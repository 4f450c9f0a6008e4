"""`fedp2p peer`: run a peer."""

import socket
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

from fedp2p.cli.flags.access import add_access_flags, allowed_hosts_from, token_from
from fedp2p.cli.flags.config import fill_from_config
from fedp2p.cli.flags.data import add_extra_flags, add_reading_flags, extra_reading_from, reading_from
from fedp2p.cli.flags.machine import add_machine_flags, count
from fedp2p.cli.flags.membership import add_membership_flags, placement_from
from fedp2p.cli.flags.parser import Parser
from fedp2p.cli.flags.plan import add_plan_flags, plan_flags_from
from fedp2p.cli.logs import log_to_stderr
from fedp2p.config.plan import Plan, draft
from fedp2p.daemon.planning.restart import restore
from fedp2p.daemon.plug_in import read_plug_in
from fedp2p.daemon.settings import Settings
from fedp2p.errors import BadInput, printable
from fedp2p.learner.settings import LearnerSettings
from fedp2p.machine.resources import lasting_objects
from fedp2p.network.endpoints import (
    PEER_PORT,
    STATUS_PORT,
    Endpoint,
    every_interface,
    parse_destination,
    parse_endpoint,
)
from fedp2p.storage.key import read_key
from fedp2p.storage.places import saved_key_path
from fedp2p.storage.versions import DEFAULT_KEPT

DEFAULT_MIN_PEERS = 2
MAX_NAME_CHARS = 80


def add_arguments(parser: ArgumentParser) -> None:
    def switch(flag: str, description: str) -> None:
        parser.add_argument(flag, action="store_const", const=True, help=description)

    add = parser.add_argument
    add(
        "--data",
        type=Path,
        action="append",
        metavar="FILE",
        help="labelled rows; repeatable; none to only serve",
    )
    add_extra_flags(parser)
    add("--test", type=Path, metavar="FILE", help="labelled rows to report on; they steer nothing")
    add(
        "--config",
        type=Path,
        action="append",
        metavar="FILE.toml",
        help="any flag as a key; repeatable: a later file wins, and flags win over all",
    )
    add("--name", help="default: from the host and the data file")
    add("--listen", metavar="HOST:PORT", help=f"default: 0.0.0.0:{PEER_PORT}; a loopback host turns mDNS off")
    add("--status", metavar="HOST:PORT", help=f"default: port {STATUS_PORT}; on loopback if there is a key")
    add(
        "--join", action="append", metavar="HOST:PORT", help="a member, where mDNS can't find one; repeatable"
    )
    add("--advertise", metavar="HOST:PORT", help="where others reach this peer, if not at its own address")
    switch("--no-mdns", "neither announce nor look for peers")
    add("--min-peers", type=count, metavar="N", help="members with data needed to start (default: 2)")
    add("--state-dir", type=Path, metavar="DIR", help="default: by federation and data path")
    add("--cache-dir", type=Path, metavar="DIR", help="for frozen features (default: in the state folder)")
    add("--cache-limit", type=_gigabytes, metavar="GB", help="the most that the cache may take (default: 10)")
    add(
        "--promote", choices=["auto", "manual"], help="auto (default) serves a new version unless it is worse"
    )
    add("--keep-versions", type=count, metavar="N", help=f"the oldest go first (default: {DEFAULT_KEPT})")
    switch("--fresh", "leave the saved federation; versions, the audit record and privacy records stay")
    add("--key-file", type=Path, metavar="FILE", help="default: the key saved for this user, if any")
    switch("--open", "let a state folder that was made under a key run without one")
    switch("--predict-for-others", "with a key, let other machines use POST /predict")
    switch("--exit-when-done", "default: stay up and serve the model")
    # These three are how `demo` runs its peers.
    switch("--exit-with-stdin", SUPPRESS)
    add("--trainer-slots", type=Path, help=SUPPRESS)
    add("--trainers", type=count, help=SUPPRESS)
    add_access_flags(parser)
    add_membership_flags(parser)
    add_reading_flags(parser)
    add_plan_flags(parser)
    add_machine_flags(parser)


def run(arguments: Namespace) -> None:
    plan, settings = configuration(arguments)
    log_to_stderr()
    with lasting_objects():
        from fedp2p.daemon.peer import run_peer  # after the flags are checked, since it takes a moment
    run_peer(plan, settings)


def configuration(arguments: Namespace) -> tuple[Plan, Settings]:
    """The plan is a draft, unless it was saved: a new one is completed once its encoder is here."""
    if arguments.config:
        parser = Parser(prog="fedp2p peer", allow_abbrev=False)
        add_arguments(parser)
        fill_from_config(arguments, arguments.config, parser)
    given, data, fresh = plan_flags_from(arguments), tuple(arguments.data or ()), bool(arguments.fresh)
    placement = placement_from(arguments, given)
    state_dir, invite_only = placement.state_dir, placement.invite_only
    restored = restore(placement.given, state_dir, fresh)
    plan = draft(restored.flags)
    key_file = None if invite_only else arguments.key_file or _saved_key_file()
    every_host = every_interface()
    listen = parse_endpoint(
        every_host if arguments.listen is None else arguments.listen, "--listen", PEER_PORT, every_host
    )
    status_host = "127.0.0.1" if (key_file or invite_only) and not listen.is_loopback else listen.host
    return plan, Settings(
        name=placement.name or _name(arguments.name, data),
        plan_flags=restored.flags,
        plan_note=restored.note,
        data=data,
        extra=arguments.extra,
        extra_reading=extra_reading_from(arguments, plan.labels, plan.multi_label),
        test=arguments.test,
        reading=reading_from(arguments, plan.labels, plan.multi_label),
        listen=listen,
        status=(
            parse_endpoint(arguments.status, "--status", STATUS_PORT, status_host)
            if arguments.status
            else Endpoint(status_host, STATUS_PORT, named=False)
        ),
        join=tuple(
            parse_destination(address, "--join")
            for given in arguments.join or ()
            for address in given.split(",")
            if address.strip()
        ),
        advertise=parse_destination(arguments.advertise, "--advertise") if arguments.advertise else None,
        mdns=not arguments.no_mdns and not listen.is_loopback,
        min_peers=arguments.min_peers or placement.min_peers or DEFAULT_MIN_PEERS,
        state_dir=state_dir,
        fresh=fresh,
        key=read_key(key_file) if key_file else None,
        invite_only=invite_only,
        open=bool(arguments.open),
        predict_for_others=bool(arguments.predict_for_others),
        token=token_from(arguments),
        allowed_hosts=allowed_hosts_from(arguments),
        promote=arguments.promote or "auto",
        keep_versions=arguments.keep_versions or DEFAULT_KEPT,
        plug_in=read_plug_in(arguments.strategy),
        learner=LearnerSettings(
            arguments.cache_dir,
            arguments.device,
            arguments.threads,
            arguments.trainer_slots,
            arguments.trainers or 1,
            cache_bytes=arguments.cache_limit or LearnerSettings.cache_bytes,
        ),
        exit_when_done=bool(arguments.exit_when_done),
        exit_with_stdin=bool(arguments.exit_with_stdin),
    )


def _gigabytes(text: str) -> int:
    with suppress(ValueError):
        if 0.001 <= (size := float(text.upper().removesuffix("GB"))) <= 1e6:
            return int(size * 1e9)
    raise ArgumentTypeError(f"{text!r} is no size in gigabytes, such as 0.5 or 20")


def _saved_key_file() -> Path | None:
    """A key that may be there and can't be read must stop the peer, and not leave its federation open."""
    try:
        saved_key_path().lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        pass
    return saved_key_path()


def _name(given: str | None, data: tuple[Path, ...]) -> str:
    if given is None:
        host = socket.gethostname().partition(".")[0]
        return printable("-".join([host[:30], *(path.stem for path in data[:1])]))[:MAX_NAME_CHARS]
    name = given.encode(errors="replace").decode().strip()
    if not 1 <= len(name) <= MAX_NAME_CHARS:
        raise BadInput(f"--name must have 1 to {MAX_NAME_CHARS} characters")
    return name
