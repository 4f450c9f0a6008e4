"""Watches a simulated federation, and reports the first broken promise as an error of its world."""

import hashlib
from collections import Counter
from collections.abc import Iterable

import numpy as np

from fedp2p.model import Floats
from fedp2p.protocol.chain import outranks
from fedp2p.protocol.messages import Body, Contribute, Letter, Swap, Swapped, Term
from fedp2p.protocol.state import State
from fedp2p.protocol.waiting import now
from fedp2p.study.simulation.toy import WITNESS, ToyLearner
from fedp2p.study.simulation.world import Host, World

WITNESS_TOLERANCE = 0.015  # above rounding, and below one row's share of a round
ESTABLISHED_S = 8.0  # by when a restarted peer has met the others on a sound network


class Violation(AssertionError):
    pass


class Referee:
    def __init__(self, world: World, sound_network: bool) -> None:
        self.trace = hashlib.sha256()  # of every state that any peer held, and when
        self._world = world
        self._sound_network = sound_network
        self._made: set[str] = set()
        self._moves: dict[tuple[object, ...], Body] = {}
        self._solves: dict[str, set[tuple[str, int]]] = {}
        world.on_start.append(self._watch)
        world.network.taps.append(self._check_letter)

    def check_turns(self) -> None:
        for host in self._world.hosts:
            if (
                isinstance(host.learner, ToyLearner)
                and max(Counter(host.learner.turns).values(), default=0) > 1
            ):
                raise Violation(f"{host.name} was asked for the same batch twice")

    def _watch(self, host: Host) -> None:
        chain, rules = host.node.context.chain, host.node.context.rules
        hold, stepped = chain.hold, rules.stepped

        def checked_hold(state: State) -> None:
            self.trace.update(f"{now()} {host.name} {state.position}".encode())
            if chain.state and state.position <= chain.position:
                self._fail(f"{host.name} lost a round: it went from {chain.position} to {state.position}")
            if state.position.hash not in self._made:
                self._made.add(state.position.hash)
                self._check_built_on_newest(host)
            hold(state)

        def checked_step(state: State, mean: Floats, tags: Iterable[str]) -> State:
            if not np.isclose(mean[0], WITNESS, rtol=WITNESS_TOLERANCE):
                self._fail(
                    f"a contribution counted twice or not at all: a mean of {WITNESS} came to {mean[0]}"
                )
            return stepped(state, mean, tags)

        chain.hold = checked_hold  # type: ignore[method-assign]
        if self._world.plan.mode == "aggregate":
            object.__setattr__(rules, "stepped", checked_step)  # the rules are frozen

    def _check_built_on_newest(self, maker: Host) -> None:
        """Only a partition may fork the chain: a successor must not pass over a round that a member holds."""
        if not self._sound_network or self._world.plan.mode != "aggregate":
            return
        established = [host for host in self._world.running if now() - host.started_at > ESTABLISHED_S]
        parent = maker.node.context.chain.position
        for holder in established if maker in established else []:
            if outranks(holder.node.context.chain.position, parent):
                self._fail(
                    f"{maker.name} lost a round: it built on {parent}, though {holder.name} is further"
                )

    def _check_letter(self, address: str, request: Letter, reply: Letter) -> None:
        if request.relay:
            return  # seen again on its second leg
        if isinstance(request.body, Swap) and isinstance(reply.body, Swapped):
            key = (
                address,
                self._world.network.nodes[address].context.table.me.boot,
                request.sender,
                request.body.serial,
            )
            if self._moves.setdefault(key, reply.body) != reply.body:
                self._fail(f"a contribution counted twice: {address} applied one exchange again")
        if isinstance(request.body, Contribute) and isinstance(reply.body, Term):
            announcement = request.body.announcement
            if announcement.task == "solve" and self._world.plan.masks_possible:
                attempts = self._solves.setdefault(address, set())
                attempts.add((announcement.aggregator, announcement.attempt))
                if len(attempts) > 1:
                    self._fail(f"{address} put its head statistics into two sums")

    def _fail(self, reason: str) -> None:
        self._world.errors.append(Violation(reason))
