"""What is left out of an ordinary project, which holds much that its functions do not need."""

from fnmatch import fnmatchcase
from pathlib import Path

from ppl.archive.ignoring import Rules

# Hidden files are tools' caches, editors' settings and credentials. A notebook's outputs hold data. An edit
# of backend.yml should not make a new version of every function that it names.
_UNWANTED = (".*", "*.ipynb", "*.pyc", "*.egg-info", "node_modules", "backend.yml")
_WANTED = (".gitignore", ".pplignore", ".python-version")


def project_rules(folder: Path, repository: Path | None, entry_file: str, state: Path) -> Rules:
    """They decide wherever the project's own ignore files say nothing. `state` is PPL_HOME."""
    outer, lead = Rules(), ""
    for part in folder.relative_to(repository).parts if repository else ():
        outer = outer.entering(Path(repository or "", lead), lead)
        lead += f"{part}/"
    if repository and Rules().leaves_out(repository, lead + entry_file):
        # The repository ignores the project itself, so its rules were not written for these files.
        outer = Rules()

    def is_unwanted(name: str, is_folder: bool) -> bool:
        path = folder / name
        if path.name in _WANTED:
            return False
        if is_folder and (path == state or (path / "conda-meta").is_dir()):
            return True
        is_listed = any(fnmatchcase(path.name, pattern) for pattern in _UNWANTED)
        return is_listed or outer.exclude(lead + name, is_folder=is_folder)

    return Rules(otherwise=is_unwanted)
