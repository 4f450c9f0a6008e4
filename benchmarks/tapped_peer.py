"""Runs a peer, and writes down what passes inside it. A launcher: FILE PYTHON -m fedp2p peer ...

FILE.carried gets all that arrives in channels, once the relay's own TLS is off it. FILE.plain gets a sample
of each long message that this peer sends over a relayed link, and FILE.own all that its own links decrypt.
"""

import sys
from pathlib import Path
from typing import Any, BinaryIO

from fedp2p.cli.main import run_command
from fedp2p.network.mesh.channels import Channel
from fedp2p.network.mesh.frames import Call, Reply
from fedp2p.network.mesh.link import Link
from fedp2p.network.mesh.pipes import TlsPipe

SAMPLE_BYTES = 32
LONG_BYTES = 4096


def tap(file: Path) -> list[str]:
    return [sys.executable, "-m", "benchmarks.tapped_peer", str(file)]


def tap_reads(kind: Any, file: BinaryIO) -> None:
    read = kind.read

    async def tapped(self: object) -> bytes:
        file.write(data := await read(self))
        return data

    kind.read = tapped


def sample_posts(file: BinaryIO) -> None:
    post = Link._post

    def sampled(self: Link, frame: Call | Reply) -> None:
        if not self.is_direct and len(frame.body) > LONG_BYTES:
            file.write(frame.body[LONG_BYTES // 2 :][:SAMPLE_BYTES])
        post(self, frame)

    Link._post = sampled


if __name__ == "__main__":
    files = [Path(f"{sys.argv[1]}.{kind}").open("wb", 0) for kind in ("carried", "own", "plain")]  # noqa: SIM115
    with files[0] as carried, files[1] as own, files[2] as plain:
        tap_reads(Channel, carried)
        tap_reads(TlsPipe, own)
        sample_posts(plain)
        run_command(sys.argv[sys.argv.index("peer") :])
