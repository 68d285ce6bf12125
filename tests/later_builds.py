"""Makes the `ppl` of a release that is yet to come: this source, with another version and more migrations."""

import re
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import ppl
from ppl.store.migrations import REVISIONS

_MIGRATION = """
from alembic import op

revision, down_revision = {revision!r}, {previous!r}

def upgrade():
    op.execute({statement!r})
"""


def later_build(folder, migrations, statement="ALTER TABLE backends ADD COLUMN added_{revision} TEXT"):
    """Gives the command that runs it, to which a command's words are added."""
    folder = Path(folder)
    venv.create(folder, symlinks=True)
    packages = folder / "lib" / f"python{sys.version_info[0]}.{sys.version_info[1]}" / "site-packages"
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for name in ("ppl", "pipelogic"):
        shutil.copytree(Path(ppl.__file__).parents[1] / name, packages / name)
    top = packages / "ppl/__init__.py"
    top.write_text(re.sub(r'(__version__ = ")[^"]*', rf"\g<1>99.{migrations}.0", top.read_text()))
    last = int(REVISIONS[-1])
    for number in range(last + 1, last + 1 + migrations):
        revision, previous = f"{number:04}", f"{number - 1:04}"
        text = _MIGRATION.format(
            revision=revision, previous=previous, statement=statement.format(revision=revision)
        )
        (packages / f"ppl/store/migrations/versions/{revision}_later.py").write_text(text)
    return [str(folder / "bin/python"), "-P", "-m", "ppl"]
