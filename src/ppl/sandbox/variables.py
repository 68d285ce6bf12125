"""The environment variables that confined code is given."""

import os
import re
from pathlib import Path

CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "AWS_CA_BUNDLE",
)

_ALLOWED = re.compile(
    r"""
    LANG | LANGUAGE | LC_\w+ | TZ | PATH | LD_LIBRARY_PATH
    | (?i: (HTTP|HTTPS|ALL|NO)_PROXY )
    | HF_ENDPOINT | HF_HUB_\w+ | HF_XET_\w+ | TRANSFORMERS_OFFLINE | TOKENIZERS_PARALLELISM
    | (CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|HIP|ROCR|OMP|MKL|OPENBLAS|BLIS|NUMEXPR)_\w+ | PYTORCH_\w*ALLOC_CONF
    | ORT_DISABLE_TELEMETRY | DO_NOT_TRACK
    """,
    re.VERBOSE,
)
# Credentials, and folders that the sandbox would not let the code write to.
_WITHHELD = re.compile(r"(?!HF_HUB_DISABLE_).*_(TOKEN|KEY|SECRET|PASSWORD|CACHE|CACHE_PATH)(_.*)?")


def is_passed(name: str) -> bool:
    return name in CERTIFICATE_VARIABLES or bool(_ALLOWED.fullmatch(name) and not _WITHHELD.fullmatch(name))


def environment(*, scratch: Path, cache: Path) -> dict[str, str]:
    """The whole environment of a confined process. Both folders must be writable to it."""
    passed = {name: value for name, value in os.environ.items() if is_passed(name)}
    return {
        "PATH": os.defpath,
        **passed,
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "XDG_CACHE_HOME": str(cache),
        "HF_HOME": str(cache / "huggingface"),
        "TORCH_HOME": str(cache / "torch"),
        "CUDA_CACHE_PATH": str(cache / "cuda"),
    }
