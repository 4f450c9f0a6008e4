"""An argument parser whose complaints are one line, like every other error."""

import argparse
from typing import NoReturn

from fedp2p.errors import BadInput


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see `{self.prog} --help`")
