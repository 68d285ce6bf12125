"""Which parts of the machine confined code may read, and how to start a command inside those bounds."""

import glob
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ppl.home import Home
from ppl.hosts import Network
from ppl.sandbox.machine import level, require_means
from ppl.sandbox.mounts import SEGMENTS
from ppl.sandbox.variables import CERTIFICATE_VARIABLES

_RUNNER = os.path.join(os.path.dirname(__file__), "__main__.py")

# Landlock itself guards the memory, environment and open files of other processes under /proc.
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /opt /nix/store /proc /sys /var/cache/fontconfig"
# /etc is listed piece by piece, since it also holds private keys and the environment files of services.
_ETC = """
    alternatives ca-certificates crypto-policies debian_version fonts gai.conf group host.conf hostname hosts
    ld.so.cache ld.so.conf ld.so.conf.d locale.alias localtime lsb-release magic mime.types netconfig networks
    nsswitch.conf OpenCL os-release passwd pki/ca-trust pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf
    protocols resolv.conf services ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo timezone vulkan
    apache2/mime.types httpd/conf/mime.types httpd/mime.types
    gitattributes gitconfig java java-* .java jvm pki/java chromium chromium.d chromium-browser opt/chrome
    ImageMagick-* ghostscript papersize texmf libreoffice perl python3* R matplotlibrc timidity
    egl glvnd nvidia drirc openmpi machine-id inputrc shells
"""
_RESOLVER_FOLDERS = ("/run/systemd/resolve", "/run/resolvconf", "/run/connman")
# Not the whole prefix, which may be ~/.local.
_PYTHON = "bin include lib lib64 ssl share/terminfo share/zoneinfo"


def system_paths(hidden: Iterable[Path] = ()) -> list[str]:
    """The readable system. It never covers `hidden`, `PPL_HOME`, the user's home or the temporary folder."""
    secret = [path.resolve() for path in (Home.from_environment().root, *hidden)]
    private = [Path(os.path.realpath(path)) for path in (os.path.expanduser("~"), tempfile.gettempdir())]
    wanted = [
        *_SYSTEM.split(),
        *(path for name in _ETC.split() for path in glob.glob(f"/etc/{name}")),
        *_resolver_folder(),
        *os.environ.get("PPL_SANDBOX_READ", "").split(os.pathsep),
        *(
            f"{prefix}/{name}"
            for prefix in (sys.base_prefix, sys.base_exec_prefix)
            for name in _PYTHON.split()
        ),
        *(path for name in CERTIFICATE_VARIABLES for path in os.environ.get(name, "").split(os.pathsep)),
        *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep),
    ]
    existing = {Path(path).resolve() for path in wanted if os.path.isabs(path) and os.path.exists(path)}
    # Whoever names the home itself, or a folder above it, does not mean to share it.
    shared = (path for path in existing if path != Path("/") and path not in private)
    return sorted({str(part) for path in shared for part in _without(path, secret + private)})


def confined(
    command: Sequence[str | Path],
    *,
    read: Iterable[Path] = (),
    write: Iterable[Path] = (),
    hidden: Iterable[Path] = (),
    network: Network = True,
) -> list[str]:
    """The arguments that run `command` with the system, `read` and `write` as all that it can open."""
    arguments = [str(argument) for argument in command]
    require_means(network)
    if level() == "none":
        return arguments
    hosts = "*" if network is True else " ".join(network or ())
    readable = [*system_paths(hidden), *(str(path.absolute()) for path in read)]
    writable = [SEGMENTS, *(str(path.absolute()) for path in write)]
    return [sys.executable, "-I", "-S", _RUNNER, hosts, *readable, "--", *writable, "--", *arguments]


def _resolver_folder() -> list[str]:
    """A rule for resolv.conf itself would be lost when its manager renames a new file over it."""
    folder = os.path.dirname(os.path.realpath("/etc/resolv.conf"))
    return [folder] if folder in _RESOLVER_FOLDERS else []


def _without(path: Path, hidden: list[Path]) -> Iterator[Path]:
    """Landlock can only allow, so a folder above a hidden one is replaced by its other children."""
    if path in hidden:
        return
    prefix = f"{path}/"
    if not any(str(each).startswith(prefix) for each in hidden):
        yield path
    elif os.access(path, os.R_OK):
        for child in path.iterdir():
            if not child.is_symlink():
                yield from _without(child, hidden)
