"""Whole federations of real peers on given shards, for benchmarks that then ask the model."""

from pathlib import Path
from typing import Any

from benchmarks.records import OUT
from fedp2p.data.dataset import Dataset
from fedp2p.experiment.demo import Demo, run_demo
from fedp2p.options.plan import PLAN
from fedp2p.options.plug_ins import plan_options
from fedp2p.options.table import checked
from fedp2p.status.report import Status


def trained(name: str, shards: list[Dataset], **plan: Any) -> tuple[Path, Status]:
    """The folder of the shards and peers, and the first peer's last status. An interrupted run resumes."""
    folder = OUT / name
    wanted = plan_options(checked(plan, PLAN, folder=None))
    demo = Demo(wanted=wanted, shards=shards, folder=folder, peer_options={"cache_dir": OUT / "cache"})
    return folder, run_demo(demo).peers[0]
