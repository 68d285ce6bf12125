"""Installs the fuzzers into a folder of their own, so that `make test` never needs them."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def installed() -> Path:
    """The folder to put on the import path."""
    key = hashlib.sha256(_REQUIREMENTS.read_bytes()).hexdigest()[:12]
    folder = Path(sys.prefix, f"soak-tools-{key}")
    if not folder.exists():
        draft = folder.with_suffix(f".{os.getpid()}")
        options = ["--quiet", "--compile-bytecode", "--python", sys.executable, "--target", str(draft)]
        subprocess.run([find_uv_bin(), "pip", "install", *options, "-r", _REQUIREMENTS], check=True)
        draft.rename(folder)
    return folder
