"""A working folder that was deleted, or that this user may not search, as after `sudo -u`.

Libraries look there unasked, and torch dies on import if it is gone.
"""

from pathlib import Path


def substitute_folder() -> str | None:
    """Where a command or a child process must work instead, or None if the working folder will do."""
    try:
        Path.cwd()
        Path().stat()
    except OSError:
        # Not even root can create a file in /proc, or in macOS's /, so no relative path lands elsewhere.
        return "/proc" if Path("/proc").is_dir() else "/"
    return None
