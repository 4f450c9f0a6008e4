"""Pick a command, run it, and turn a failure into one line."""

import importlib
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from fedp2p import __version__
from fedp2p.cli.doubts import explained
from fedp2p.cli.flags.parser import Parser
from fedp2p.errors import BadInput, ColumnDoubt, Failure, printable
from fedp2p.machine.working_folder import substitute_folder

# Each is a module of this package with `add_arguments(parser)` and `run(arguments)`.
# Only the chosen one is imported, which keeps start-up quick.
COMMANDS = {
    "peer": "run a peer: find the others and train with them",
    "demo": "run a whole federation on this machine",
    "status": "show what a peer is doing",
    "retrain": "read a running peer's files again, and ask for a new version",
    "models": "list the versions, and choose the one that is served",
    "audit": "show a member's dated record",
    "leaks": "measure what the model and the sums give away of this member's rows",
    "inspect": "show how a file is read",
    "partition": "split a file into shards, to try several peers",
    "predict": "classify texts, or find their entities",
    "redact": "replace the entities in texts by their labels",
    "evaluate": "score the model on a labelled file",
    "review": "list the rows whose labels the model doubts",
    "suggest": "list the unlabelled texts that are most worth labelling",
    "serve": "answer over HTTP with a version or an export",
    "export": "write the model as a folder for transformers or ONNX Runtime",
    "experiment": "run a grid of federations, and write a report",
    "accept": "say yes to a peer that waits to join",
    "invite": "print an invitation for a new member",
    "members": "list the federation's members",
    "remove": "remove a member",
    "check": "try the way to the other members, step by step",
    "key": "create or import a key that admits whoever has it",
}
INTERRUPTED = 130


def run_command(words: Sequence[str]) -> None:
    if substitute := substitute_folder():
        os.chdir(substitute)
    parser = Parser(prog="fedp2p", description="Train one model together, sharing no text.")
    parser.add_argument("--version", action="version", version=f"fedp2p {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words and words[0] == name:
            module = importlib.import_module(f"fedp2p.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments, unknown = parser.parse_known_args(words or ["--help"])
    if unknown:  # argparse would point to the help that lists only the commands
        commands.choices.get(words[0], parser).error(f"unrecognized arguments: {' '.join(unknown)}")
    if substitute and (relative := _relative_paths(arguments)):
        raise BadInput(
            f"the working folder is deleted or closed to this user, so {relative[0]!r} can't be used: "
            "give a whole path, or change to another folder"
        )
    try:
        arguments.run(arguments)
    except PermissionError as error:  # even asking whether a path exists raises it, below a closed folder
        if error.filename is None:
            raise
        raise BadInput(
            f"can't use {error.filename} ({error.strerror}): let this user reach it, or name another path"
        ) from None


def _relative_paths(arguments: Namespace) -> list[str]:
    values = (
        one for value in vars(arguments).values() for one in (value if isinstance(value, list) else [value])
    )
    return [
        path
        for one in values
        if isinstance(one, os.PathLike) and not Path(path := os.fspath(one)).is_absolute()
    ]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.platform == "win32":
            raise Failure("Windows is not supported: run fedp2p inside WSL 2, or on Linux or macOS")
        if sys.argv[1:2] == ["peer"]:  # before numpy loads, whose spinning threads would starve learners
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        run_command(sys.argv[1:])
    except Failure as failure:
        doubted = isinstance(failure, ColumnDoubt) and explained(failure, sys.argv[1:], sys.stderr.isatty())
        print("fedp2p:", "\n".join(map(printable, doubted or [str(failure)])), file=sys.stderr)
        sys.exit(failure.exit_status)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python would complain again on flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
