"""System programs and other Pythons, from conda-forge. py-rattler does the work, in a process of its own."""

import importlib.util
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from ppl.build.indexes import Indexes, hosts_refused
from ppl.build.lock import CondaPackage, dependency_error
from ppl.build.process import run_logged
from ppl.errors import PplError
from ppl.progress import Progress

INSTALL_EXTRA = "pip install 'ppl-platform[conda]'"


def is_available() -> bool:
    return importlib.util.find_spec("rattler") is not None


def solve(specs: list[str], scratch: Path, progress: Progress) -> list[CondaPackage]:
    progress("step", "Locking system packages")
    _run(["solve", *specs], scratch, progress, f"conda-forge could not provide {', '.join(specs)}.")
    return msgspec.json.decode((scratch / "packages.json").read_bytes(), type=list[CondaPackage])


def install(
    packages: list[CondaPackage], draft: Path, final: Path, scratch: Path, progress: Progress
) -> None:
    """Fill `draft` with programs that work once it is renamed to `final`."""
    progress("step", "Installing system packages")
    (scratch / "packages.json").write_bytes(msgspec.json.encode(packages))
    _run(
        ["install", str(draft), str(final)], scratch, progress, "The system packages could not be installed."
    )


def _run(arguments: list[str], scratch: Path, progress: Progress, failure: str) -> None:
    if not is_available():
        raise PplError(
            "build_failed",
            "Installing from conda-forge needs ppl's conda extra, which this machine lacks.",
            detail="Install it beside the server, and on each Ray node.",
            suggestion=INSTALL_EXTRA,
        )
    # No package's code runs here, link scripts included, so the process needs no sandbox.
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    result = run_logged(command, scratch, dict(os.environ), progress)
    if result.returncode:
        raise dependency_error(failure, result.stdout)


# The rest runs in the child process, whose working folder is the scratch folder.


def _channel_url() -> str:
    import rattler

    if mirror := os.environ.get("PPL_CONDA_CHANNEL"):
        return str(rattler.Channel(mirror).base_url)
    url = str(rattler.Channel("conda-forge").base_url)
    if not Indexes().allows(urlsplit(url)):
        refusal = hosts_refused({urlsplit(url).netloc})
        raise ValueError(f"{refusal.message} {refusal.detail}")
    return url


async def _solve(specs: list[str]) -> None:
    import rattler

    # The server's GPU and processor model are left out, since other nodes may lack them.
    machine = [each.into_generic() for each in rattler.VirtualPackage.detect()]
    records = await rattler.solve(
        [_channel_url()],
        specs,
        gateway=rattler.Gateway(cache_dir=Path("index").absolute()),
        virtual_packages=[
            each for each in machine if each.name.normalized in ("__unix", "__linux", "__glibc")
        ],
        channel_relations="disabled",
    )
    packages = [
        CondaPackage(
            name=record.name.normalized,
            version=str(record.version),
            build=str(record.build),
            subdir=record.subdir,
            file=record.file_name,
            sha256=(record.sha256 or b"").hex(),
            noarch="python" if record.noarch.python else "generic" if record.noarch.generic else None,
            site_packages=record.python_site_packages_path,
        )
        for record in records
    ]
    Path("packages.json").write_bytes(msgspec.json.encode(sorted(packages, key=lambda each: each.name)))


async def _install(draft: str, final: str) -> None:
    import rattler

    channel, here, records = _channel_url(), str(rattler.Subdir.current()), []
    for each in msgspec.json.decode(Path("packages.json").read_bytes(), type=list[CondaPackage]):
        if each.subdir not in (here, "noarch"):
            raise ValueError(f"They were locked for {each.subdir}, and this machine is {here}.")
        record = rattler.PackageRecord(
            each.name,
            each.version,
            rattler.BuildString.new_unchecked(each.build),
            0,
            each.subdir,
            noarch=rattler.NoArchType(each.noarch),
            sha256=bytes.fromhex(each.sha256) or None,
            python_site_packages_path=each.site_packages,
        )
        records.append(
            rattler.RepoDataRecord(record, each.file, f"{channel}{each.subdir}/{each.file}", channel)
        )
    await rattler.install(
        records,
        draft,
        cache_dir=Path("downloads").absolute(),
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=final,
    )


if __name__ == "__main__":
    import asyncio

    verb, *rest = sys.argv[1:]
    try:
        asyncio.run(_solve(rest) if verb == "solve" else _install(*rest))
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    # Rattler's threads can crash an interpreter that shuts down around them.
    os._exit(0)
