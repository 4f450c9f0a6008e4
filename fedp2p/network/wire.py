"""Envelopes as bytes: msgpack of [protocol version, envelope], checked once, here."""

from dataclasses import dataclass
from typing import TypeVar

import msgpack
import msgspec

from fedp2p.config.limits import MAX_MEMBERS, MAX_MESSAGE_BYTES
from fedp2p.config.plan import MAX_LABELS
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.messages import Envelope

PROTOCOL_VERSION = 6
PATH = "/fedp2p"
MAX_CONTAINERS = 10 * MAX_MEMBERS  # lists and maps in one message, which bounds nesting too
MAX_VALUES = 512 * MAX_MEMBERS
MAX_STRING_BYTES = 2**17

Container = TypeVar("Container", list[object], dict[object, object])


def other_version(theirs: object) -> str:
    return f"protocol differs: {PROTOCOL_VERSION} here, {theirs!s:.9} there; install the same fedp2p on both"


def encode(envelope: Envelope | None) -> bytes:
    """With no envelope, it only tells the other side this version."""
    packed: bytes = msgpack.packb([PROTOCOL_VERSION, msgspec.to_builtins(envelope, builtin_types=[bytes])])
    return packed


def decode(data: bytes | bytearray) -> Envelope:
    """Raises `Invalid`."""
    containers = values = 0

    def counted(container: Container) -> Container:
        nonlocal containers, values
        containers, values = containers + 1, values + len(container)
        if containers > MAX_CONTAINERS or values > MAX_VALUES:
            raise ValueError("it has too many parts")
        return container

    try:
        _check_complete(data)
        match msgpack.unpackb(
            data,
            list_hook=counted,
            object_hook=counted,
            max_array_len=max(MAX_MEMBERS, MAX_LABELS),
            max_map_len=MAX_MEMBERS,
            max_str_len=MAX_STRING_BYTES,
            max_bin_len=MAX_MESSAGE_BYTES,
            max_ext_len=0,
        ):
            case [int(version), envelope] if version == PROTOCOL_VERSION:
                return msgspec.convert(envelope, Envelope, builtin_types=[bytes])
    except (ValueError, TypeError, msgpack.OutOfData, msgspec.ValidationError) as error:
        raise Invalid(f"not a fedp2p message: {error!s:.200}") from error
    raise Invalid("not a fedp2p message")


def _check_complete(data: bytes | bytearray) -> None:
    """Unpacking makes room for all that a list declares, so a few bytes could cost megabytes."""
    skimmer = msgpack.Unpacker(max_buffer_size=len(data) + 1)
    skimmer.feed(data)
    skimmer.skip()


@dataclass
class Meter:
    """Bytes of message bodies; framing and TLS add about 60 to each."""

    sent_bytes: int = 0
    received_bytes: int = 0
    refused_messages: int = 0
