"""Writes tiny wheels and source distributions, so that tests need no package index."""

import io
import tarfile
import zipfile
from pathlib import Path

_BACKEND = """
import shutil
{script}
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy({wheel!r}, wheel_directory)
    return {wheel!r}
"""
_PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def write_wheel(folder, name, version="1.0", *, files=None, requires=()):
    """Without `files`, the wheel holds the module `name`, whose VERSION is `version`."""
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_wheel(name, version, files, requires))
    return path


def write_sdist(folder, name, version="1.0", *, files=None, script=""):
    """`script` is Python code that runs when the package is built."""
    wheel = f"{name}-{version}-py3-none-any.whl"
    members = {
        "pyproject.toml": _PYPROJECT.encode(),
        "backend.py": _BACKEND.format(script=script, wheel=wheel).encode(),
        wheel: _wheel(name, version, files, ()),
    }
    path = Path(folder, f"{name}-{version}.tar.gz")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for member, content in members.items():
            header = tarfile.TarInfo(f"{name}-{version}/{member}")
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def _wheel(name, version, files, requires):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    members = {
        **(files or {f"{name}.py": f"VERSION = {version!r}\n"}),
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in [*members, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member, content in members.items():
            archive.writestr(zipfile.ZipInfo(member), content)
    return buffer.getvalue()
