"""The environment of a child process that runs torch."""

import os
from pathlib import Path

import fedp2p

CHILD_ENVIRONMENT = {
    # Idle threads spin only until the next product is due. Longer would starve other peers on this host.
    "GOMP_SPINCOUNT": "10000",
    "KMP_BLOCKTIME": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Each kernel that is kept takes over 1 MB, and keeping more of them saves little time.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32",
    "LRU_CACHE_CAPACITY": "32",
    "TOKENIZERS_PARALLELISM": "false",
    # glibc sets small freed pieces aside, such as those that align a tensor. They would keep the gaps
    # between them from joining, and the heap would grow to several times what the tensors need.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}


def child_environment() -> dict[str, str]:
    """For a child with torch. It finds this very package, and with -P nothing in the working directory."""
    search_path = [str(Path(fedp2p.__file__).parents[1]), *filter(None, [os.getenv("PYTHONPATH")])]
    return CHILD_ENVIRONMENT | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(search_path)}
