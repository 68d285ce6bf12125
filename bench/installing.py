"""The environments under .bench/, and the programs that must be on PATH."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).resolve().parent.parent
PPL = ROOT / ".bench" / "ppl"
SERVED = ROOT / "bench" / "served"
_RELEASE_COMMIT = "aec71cc"
MINILM_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")


def ppl() -> Path:
    """The Python of an environment that holds this tree, as a user would install it."""
    with tempfile.TemporaryDirectory() as folder:
        _uv("build", "--wheel", "--out-dir", folder, ROOT)
        (wheel,) = Path(folder).glob("*.whl")
        pins = ROOT / "requirements.txt"
        peers = ["uvicorn", "fastapi"]
        _install(PPL, f"{wheel}[postgres]", *peers, "--reinstall-package", "ppl-platform", "-c", pins)
    return PPL / "bin" / "python"


def release() -> Path:
    """The `ppl` of release 0.2.0, built from this repository's history."""
    environment = ROOT / ".bench" / "release"
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.tar")
        subprocess.run(["git", "archive", "--output", archive, _RELEASE_COMMIT], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, source := Path(folder, "source"))
        _install(environment, source, "-c", source / "requirements.txt")
    return environment / "bin" / "ppl"


def bentoml() -> Path:
    environment = ROOT / ".bench" / "bentoml"
    _install(environment, "-r", SERVED / "bentoml.txt")
    return environment / "bin" / "bentoml"


def mosec() -> Path:
    """The Python of an environment that holds Mosec and the model's libraries."""
    environment = ROOT / ".bench" / "mosec"
    _install(environment, "-r", SERVED / "mosec.txt")
    return environment / "bin" / "python"


def minilm() -> Path:
    """The model's folder, which is downloaded once."""
    folder = ROOT / ".bench" / "minilm"
    if not all((folder / name).exists() for name in MINILM_FILES):
        command = ["download", "Xenova/all-MiniLM-L6-v2", *MINILM_FILES, "--local-dir", str(folder)]
        subprocess.run([mosec().with_name("hf"), *command], stdout=sys.stderr, check=True)
    return folder


def require(program: str, part: str) -> None:
    if not shutil.which(program):
        sys.exit(
            f"The part `{part}` needs {program}, which is not on PATH. Install it, or name the other parts:"
            " `make bench ARGS=--help` lists them."
        )


def _install(environment: Path, *arguments: str | Path) -> None:
    _uv("venv", "--allow-existing", "--python", sys.executable, environment)
    _uv("pip", "install", "--compile-bytecode", "--python", environment, *arguments)


def _uv(*arguments: str | Path) -> None:
    if subprocess.run([find_uv_bin(), "--quiet", *arguments]).returncode:
        sys.exit("An environment under .bench/ could not be installed. Delete that folder and try again.")
