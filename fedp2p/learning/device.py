"""Where to compute, and in what precision."""

from pathlib import Path

import torch

from fedp2p.errors import BadInput
from fedp2p.machine import keep_freed_memory


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, colon, index = str(name).partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise BadInput(f"--device {name} is unknown: use cpu, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise BadInput(f"--device {name}: torch sees no such GPU; install its CUDA build, or use cpu")
    return torch.device(kind, int(index or 0))


def has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so it is used only where the hardware has it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    description = Path("/proc/cpuinfo")
    flags = description.read_text().split() if description.exists() else []
    return "amx_bf16" in flags or "avx512_bf16" in flags


def resident_bytes(device: torch.device) -> int:
    """How much of the cache to keep on the device. Other peers may share it, and a CPU has the kernel's."""
    return torch.cuda.mem_get_info(device)[0] // 8 if device.type == "cuda" else 0


def tune_process() -> None:
    """Settings of the whole process, so only for a learner's own."""
    keep_freed_memory()
    torch.set_flush_denormal(True)  # a well-fitted row's tiny gradient would take the CPU's slow path
    # oneDNN keeps a kernel for every shape that it meets. Only bfloat16 gains enough to pay for that memory.
    torch.backends.mkldnn.enabled = has_fast_bfloat16(torch.device("cpu"))  # type: ignore[assignment]
