"""Keep users' and peers' words from acting on a terminal or forging a line of the log."""


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
