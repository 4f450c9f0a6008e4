"""A pipe inside a link. A writer waits for the reader's credit, so one slow channel holds up no other."""

from collections import deque
from collections.abc import Callable

from fedp2p.network.mesh.frames import Close, Credit, Data
from fedp2p.network.mesh.pipes import PIECE_BYTES, Closed
from fedp2p.protocol.concurrency import Signal

WINDOW_BYTES = 2**20  # under way or unread, in each direction
CREDIT_BYTES = WINDOW_BYTES // 8


class Channel:
    def __init__(self, number: int, post: Callable[[Data | Credit | Close], None]) -> None:
        self._number, self._post = number, post
        self._changed = Signal()
        self._unread: deque[bytes] = deque()
        self._may_send = self._may_receive = WINDOW_BYTES
        self._read_bytes = 0  # since the last credit
        self._ended = False

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *_: object) -> None:
        self._post(Close(self._number))
        self.end()

    async def read(self) -> bytes:
        await self._changed.until(lambda: self._unread or self._ended)
        if not self._unread:
            raise Closed("its relay ended the connection")
        data = self._unread.popleft()
        self._read_bytes += len(data)
        if self._read_bytes >= CREDIT_BYTES:
            self._post(Credit(self._number, self._read_bytes))
            self._may_receive, self._read_bytes = self._may_receive + self._read_bytes, 0
        return data

    async def write(self, data: bytes) -> None:
        for at in range(0, len(data), PIECE_BYTES):
            await self._changed.until(lambda: self._may_send >= PIECE_BYTES or self._ended)
            if self._ended:
                raise Closed("its relay ended the connection")
            piece = data[at : at + PIECE_BYTES]
            self._may_send -= len(piece)
            self._post(Data(self._number, piece))

    def take(self, frame: Data | Credit) -> None:
        if isinstance(frame, Credit):
            self._may_send = min(WINDOW_BYTES, self._may_send + frame.size)
        elif len(frame.data) > self._may_receive:
            raise Closed("it sent more than it had credit for")
        else:
            self._may_receive -= len(frame.data)
            self._unread.append(frame.data)
        self._changed.notify()

    def end(self) -> None:
        self._ended = True
        self._changed.notify()
