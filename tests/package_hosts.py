"""Package indexes, git repositories and conda channels that tests make for themselves."""

import hashlib
import io
import json
import ssl
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from wheels import write_sdist, write_wheel


class Host(ThreadingHTTPServer):
    """Serves `folder` on loopback, with an index at /simple."""

    def __init__(self, folder, *, login="", tls: ssl.SSLContext | None = None):
        """`login` is the Authorization header that it demands."""
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.folder, self.login, self.redirect = Path(folder), login, ""
        # The Authorization header of each request.
        self.seen = []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self.index = f"{self.url}/simple"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, version="1.0", *, sdist=False, algorithm="sha256", **options):
        file = (write_sdist if sdist else write_wheel)(
            self.folder / "simple" / name, name, version, **options
        )
        with (file.parent / "index.html").open("a") as page:
            digest = hashlib.new(algorithm, file.read_bytes()).hexdigest()
            page.write(f'<a href="{file.name}#{algorithm}={digest}">{file.name}</a>\n')
        return file

    def commit(self, name, text, **options):
        """Commit `text` as the module of the package `name`, served at /name/.git. Gives the commit."""
        folder = self.folder / name
        fill(folder, package(name, text, **options))
        git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
        for words in ("init -q", "add .", "commit -qm change", "update-server-info"):
            subprocess.run([*git, *words.split()], check=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.seen.append(self.headers["Authorization"])
        if self.server.login and self.headers["Authorization"] != self.server.login:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="packages"')
            return self.end_headers()
        if not (self.server.redirect and self.path.endswith(".whl")):
            return super().send_head()
        self.send_response(302)
        self.send_header("Location", self.server.redirect + self.path)
        return self.end_headers()

    def log_message(self, *arguments):
        pass


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def pyproject(name="app", dependencies=(), rest=""):
    return (
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {json.dumps([*dependencies])}\n{rest}\n'
    )


def package(name, text, *, at=".", dependencies=(), rest=""):
    """The files of a package whose build backend is the one inside uv, which needs no download."""
    backend = '\n[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"'
    return {
        f"{at}/pyproject.toml": pyproject(name, dependencies, rest + backend),
        f"{at}/src/{name}/__init__.py": text,
    }


def add_conda_program(channel, name, version, script, depends=()):
    """A package with the shell script bin/NAME, in which PREFIX becomes its installed place."""
    placeholder = "/opt/placeholder"
    record = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "noarch"}
    record |= {"depends": [*depends], "noarch": "generic"}
    path = {"_path": f"bin/{name}", "path_type": "hardlink", "file_mode": "text"}
    members = {
        f"bin/{name}": f"#!/bin/sh\n{script.replace('PREFIX', placeholder)}\n",
        "info/index.json": json.dumps(record),
        "info/paths.json": json.dumps(
            {"paths_version": 1, "paths": [path | {"prefix_placeholder": placeholder}]}
        ),
    }
    file = Path(channel, "noarch", f"{name}-{version}-0.tar.bz2")
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w:bz2") as archive:
        for member, text in members.items():
            header = tarfile.TarInfo(member)
            header.size, header.mode = len(text), 0o755
            archive.addfile(header, io.BytesIO(text.encode()))
    listing = file.with_name("repodata.json")
    packages = json.loads(listing.read_text())["packages"] if listing.exists() else {}
    packages[file.name] = record | {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
    listing.write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": packages}))
