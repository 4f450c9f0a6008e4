"""Where to compute, and in what precision."""

import logging
from pathlib import Path

import torch

from fedp2p.errors import BadInput
from fedp2p.machine.resources import cores, keep_freed_memory

log = logging.getLogger(__name__)

GPU_REMEDY = "check that the card is free and that this build of torch supports it"


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if fault := _gpu_fault(torch.device("cuda")):
            log.warning("torch can't use the GPU (%s), so the CPU does the work: %s", fault, GPU_REMEDY)
        return torch.device("cpu" if fault else "cuda")
    kind, colon, index = str(name).partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise BadInput(f"--device {name} is unknown: use cpu, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise BadInput(f"--device {name}: torch sees no such GPU; install its CUDA build, or use cpu")
    device = torch.device(kind, int(index or 0))
    if fault := _gpu_fault(device):
        raise BadInput(f"--device {name}: torch can't use that GPU ({fault}); {GPU_REMEDY}, or use cpu")
    return device


def _gpu_fault(device: torch.device) -> str | None:
    """torch counts a card as available even if its build has no kernels for it. Only running one tells."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None


def has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so it is used only where the hardware has it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return not _processor_flags().isdisjoint({"amx_bf16", "avx512_bf16"})


def has_fast_int8(device: torch.device) -> bool:
    """On other processors, torch multiplies 8-bit matrices in a plain loop."""
    return device.type == "cpu" and "avx512_vnni" in _processor_flags()


def _processor_flags() -> set[str]:
    description = Path("/proc/cpuinfo")
    return set(description.read_text().split()) if description.exists() else set()


def gpu_cache_bytes(device: torch.device) -> int:
    """How much of the cache to keep on the device. Other peers may share it, and a CPU has the kernel's."""
    return torch.cuda.mem_get_info(device)[0] // 8 if device.type == "cuda" else 0


def tune_process() -> None:
    """Settings of the whole process, so only for a learner's own."""
    keep_freed_memory()
    torch.set_num_threads(min(torch.get_num_threads(), cores()))  # torch ignores a container's quota
    torch.set_flush_denormal(True)  # a well-fitted row's tiny gradient would take the CPU's slow path
    # oneDNN keeps a kernel for every shape that it meets. Only narrow types gain enough for that memory.
    cpu = torch.device("cpu")
    torch.backends.mkldnn.enabled = has_fast_bfloat16(cpu) or has_fast_int8(cpu)  # type: ignore[assignment]
