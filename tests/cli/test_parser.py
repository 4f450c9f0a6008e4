import pytest

from fedp2p.cli.main import run_command
from fedp2p.errors import BadInput


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("predict --data=a.csv --data=b.csv", "--data: can be given only once, so put the rows in one file"),
        ("evaluate --data=a.csv --data=b.csv", "--data: can be given only once"),
        ("suggest --keep=id --keep=date", "--keep: can be given only once, so join the values"),
        ("inspect a.csv --label-map=0=a --label-map=1=b", "--label-map: can be given only once"),
        ("suggest --tpo 5", "--tpo 5; see `fedp2p suggest --help`"),
    ],
)
def test_no_flag_is_passed_over(words, reason):
    with pytest.raises(BadInput, match=reason):
        run_command(words.split())
