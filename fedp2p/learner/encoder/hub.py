"""Files from Hugging Face and its cache, and why they can't be had.

Its client is slow to import and a folder doesn't need it, so each function imports it.
"""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

FOLDER_ERRORS = (errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT)
PATIENCE_S = 3  # for files that a cached model can do without
NO_TELEMETRY = "HF_HUB_DISABLE_TELEMETRY"


def cached_snapshot(name: str) -> Path | None:
    """That of the latest commit that any program on this machine has heard of."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    return Path(config).parent if isinstance(config, str) else None


def cached_snapshots(name: str) -> list[Path]:
    """One for each commit, and named after it. Any may lack files."""
    from huggingface_hub import constants

    return sorted(Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots").glob("*"))


def probe(name: str, snapshot: Path) -> None:
    """One short attempt, where a download would try again and again."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    _send_no_usage_data()
    get_hf_file_metadata(hf_hub_url(name, "config.json", revision=snapshot.name), timeout=PATIENCE_S)


def fetch_config(name: str, commit: str = "") -> Path:
    """The snapshot that it comes into. It is of the latest commit if the hub lacks the wanted one."""
    from huggingface_hub import hf_hub_download

    _send_no_usage_data()
    try:
        return Path(hf_hub_download(name, "config.json", revision=commit or None)).parent
    except OSError as error:
        if commit and _http_status(error) == 404:  # a rewritten history may still end in the same files
            return fetch_config(name)
        raise


def fetch(name: str, snapshot: Path, files: Iterable[str]) -> None:
    """Those of the files that the commit has. Each is asked for by name: some mirrors list none."""
    from huggingface_hub import hf_hub_download

    _send_no_usage_data()
    for file in files:
        try:
            hf_hub_download(name, file, revision=snapshot.name)
        except OSError as error:
            if _http_status(error) != 404:
                raise


def why_no_download(name: str, error: Exception) -> str:
    from huggingface_hub import constants, errors

    status = _http_status(error)
    if any(isinstance(cause, errors.GatedRepoError) for cause in (error, error.__cause__)):
        return (
            f"the model {name!r} is gated: accept its terms on its Hugging Face page, "
            "then run `hf auth login` or set HF_TOKEN"
        )
    if status in (401, 404) or isinstance(error, errors.HFValidationError):
        return (
            f"no model {name!r} is available, as a folder or on Hugging Face: "
            "check --model's spelling, or set HF_TOKEN if the model is private"
        )
    cause, remedy = getattr(error, "strerror", None) or "Hugging Face can't be reached", "check the network"
    if constants.HF_HUB_OFFLINE:
        cause = "offline mode is on, and it is not in the cache"
        remedy = "unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE"
    elif getattr(error, "errno", None) in FOLDER_ERRORS:
        remedy = "set HF_HOME to a writable folder with room"
    elif status in (403, 407):
        cause = f"the request was refused with HTTP {status}"
        remedy = "have your firewall or proxy allow Hugging Face, check what any HF_TOKEN may read"
    elif status == 429:
        cause = "Hugging Face has had too many requests from here"
        remedy = "try again in a few minutes, set HF_TOKEN for a higher limit"
    elif status and status >= 500:
        cause, remedy = f"Hugging Face or a proxy failed with HTTP {status}", "try again later"
    return (
        f"can't download the model {name!r} ({cause}): "
        f"{remedy}, or copy the model here and give its folder to --model"
    )


def _http_status(error: Exception) -> int | None:
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def _send_no_usage_data() -> None:
    """Unless the user has set the variable. The client read it at its import, and hf_xet reads it itself."""
    from huggingface_hub import constants

    if not os.environ.get(NO_TELEMETRY):
        os.environ[NO_TELEMETRY] = "1"
        constants.HF_HUB_DISABLE_TELEMETRY = True
