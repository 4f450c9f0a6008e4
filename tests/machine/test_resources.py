import os

import psutil
import pytest

from fedp2p.machine import resources

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """On a host of 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 64)
    monkeypatch.setattr(resources, "CGROUPS", tmp_path, raising=False)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own", raising=False)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")

    return write


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"own": "0::/", "cpu.max": "max 100000"}, 64),
        ({"own": "0::/", "cpu.max": "250000 100000"}, 3),
        ({"own": "0::/", "cpu.max": "10000 100000"}, 1),
        ({"own": "0::/pod/box", "pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, 4),
        ({"own": "4:cpu,cpuacct:/docker/1", "cpu/cpu.cfs_quota_us": "200000", **V1_PERIOD}, 2),
        ({"own": "4:cpu,cpuacct:/", "cpu/cpu.cfs_quota_us": "-1", **V1_PERIOD}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(confine, files, cores):
    confine(files)
    assert resources.cores() == cores


@pytest.mark.parametrize(
    ("own", "file"), [("0::/", "memory.max"), ("3:memory:/", "memory/memory.limit_in_bytes")]
)
def test_a_containers_limit_caps_the_memory(confine, own, file):
    confine({"own": own, file: "4096"})
    assert resources.available_memory_bytes() == 4096
