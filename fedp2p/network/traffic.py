"""What has crossed the peer port."""

from dataclasses import dataclass


@dataclass
class Meter:
    """Bytes of message bodies; HTTP and TLS framing add about 300 to each."""

    sent_bytes: int = 0
    received_bytes: int = 0
    refused_messages: int = 0
