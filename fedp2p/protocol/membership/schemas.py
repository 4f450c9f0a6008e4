"""Keeps long schemas off heartbeats and rumours.

A member's record travels with a digest in place of such a schema. A peer asks for each schema once, and
takes its member for one that is still preparing until the schema has come.
"""

import asyncio
from contextlib import suppress

from fedp2p.protocol.concurrency import TaskSet
from fedp2p.protocol.membership.rpc import CALL_ERRORS, Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import AskSchema, Refused, SchemaReply
from fedp2p.protocol.records import Member, digest_if_long

AT_ONCE = 8
RETRY_S = 0.5


class SchemaFetcher:
    def __init__(self, membership: Membership, rpc: Rpc) -> None:
        self._membership = membership
        self._rpc = rpc
        self._asking: set[str] = set()  # for these digests
        self._tries: dict[str, int] = {}  # by member, so that one that never answers holds up no other
        self._complete: list[Member] | None = None  # the last view in which no schema was missing

    def answer(self, request: AskSchema) -> SchemaReply | Refused:
        schema, rare = self._membership.schema_of(request.digest)
        return (
            SchemaReply(schema, rare) if schema else Refused("stale", "this peer does not have that schema")
        )

    async def run(self, tasks: TaskSet) -> None:
        while True:
            await self._membership.changed.until(self._next)
            if (member := self._next()) and member.offer:
                self._asking.add(member.offer.schema_digest)
                tasks.start(self._fetch(member.id, member.offer.schema_digest))

    def _next(self) -> Member | None:
        live = self._membership.live
        if live is self._complete:
            return None
        missing = [(one, one.offer.schema_digest) for one in live if one.offer and one.offer.lacks_schema]
        self._complete = None if missing else live
        wanted = [member for member, digest in missing if digest not in self._asking]
        if not wanted or len(self._asking) >= AT_ONCE:
            return None
        return min(wanted, key=lambda member: self._tries.get(member.id, 0))

    async def _fetch(self, member_id: str, digest: str) -> None:
        with suppress(*CALL_ERRORS):
            reply = await self._rpc.ask(member_id, AskSchema(digest), SchemaReply)
            if digest_if_long(reply.schema, reply.rare) == digest:
                self._membership.learn_schema(digest, reply.schema, reply.rare)
        if not self._membership.schema_of(digest)[0]:
            self._tries = {key: tries for key, tries in self._tries.items() if self._membership.is_live(key)}
            self._tries[member_id] = self._tries.get(member_id, 0) + 1
            await asyncio.sleep(RETRY_S)
        self._asking.discard(digest)
        self._membership.changed.notify()
