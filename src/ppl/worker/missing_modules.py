"""What to tell someone whose code imports a module that its environment lacks."""

from __future__ import annotations

import traceback
from pathlib import Path

_PLATFORM = Path(__file__).parent.parent
# Well-known modules whose package has another name.
_PACKAGES = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "jwt": "pyjwt",
    "llama_cpp": "llama-cpp-python",
    "magic": "python-magic",
    "PIL": "pillow",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "whisper": "openai-whisper",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}


def package_advice(module: str, file: str) -> str:
    """A module's name is never offered as a package's, since anyone may have published one under it."""
    if module in _PACKAGES:
        return f"The package {_PACKAGES[module]} provides {module}. Add it to {file}."
    return f"Add the package that provides a module to {file}. Its name may not be the module's."


def import_advice(error: ImportError, folder: str) -> str:
    """For an import that failed while a folder's src/main.py was starting."""
    source = Path(folder)
    name, importer = error.name or "", Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    top = name.partition(".")[0]
    if top in ("ppl", "pipelogic") or importer.is_relative_to(_PLATFORM):
        return "Import only ppl.worker from the platform: from ppl.worker import config, run"
    if top == "src" or "relative import" in str(error):
        return "Import the component's own modules by their path below src, as in: import helpers"
    if not isinstance(error, ModuleNotFoundError) or not name.isidentifier():
        return ""
    if own := [
        path for path in source.rglob("*.py") if path.match(f"{name}.py") or path.match(f"{name}/__init__.py")
    ]:
        return f"The folder has {min(own).relative_to(source)}, but imports start at src."
    if (source / "requirements.txt").exists() and not (source / "src/requirements.txt").exists():
        return "requirements.txt is not read; move it to src/requirements.txt."
    return package_advice(name, "src/requirements.txt")
