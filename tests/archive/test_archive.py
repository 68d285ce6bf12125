import gzip
import hashlib
import io
import os
import subprocess
import tarfile
import tracemalloc

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ppl import limits
from ppl.archive import check, members, pack, read_member, unpack
from ppl.archive.rules import Rules
from ppl.errors import PplError


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def packed(folder, ignore=True):
    buffer = io.BytesIO()
    digest = pack(folder, buffer, limits.PACKAGE, ignore=ignore, rules=Rules(warn=print))
    assert digest == hashlib.sha256(buffer.getvalue()).hexdigest()
    return buffer.getvalue()


def names(content):
    return tarfile.open(fileobj=io.BytesIO(content)).getnames()


def header(name, **attributes):
    info = tarfile.TarInfo(name)
    for key, value in attributes.items():
        setattr(info, key, value)
    return info.tobuf(tarfile.PAX_FORMAT)


def test_a_folder_survives_the_trip(tmp_path):
    files = {"run.sh": b"#!", "grüße/😀 " + "x" * 150: b"a" * 513, "empty": b"", ".gitignore": b"*"}
    folder = fill(tmp_path / "in", files)
    (folder / "run.sh").chmod(0o700)
    (folder / "hollow").mkdir()
    archive = tmp_path / "a.tar"
    archive.write_bytes(packed(folder, ignore=False))
    unpack(archive, tmp_path / "out", limits.PACKAGE)
    assert packed(tmp_path / "out", ignore=False) == archive.read_bytes()
    assert (tmp_path / "out/hollow").is_dir()
    assert {each.name: each.read(archive) for each in members(archive)} == files
    assert [each.name for each in members(archive) if each.is_executable] == ["run.sh"]
    assert (read_member(archive, "run.sh"), read_member(archive, "hollow")) == (b"#!", None)


def test_times_modes_and_clutter_leave_the_digest_alone(tmp_path):
    before = packed(fill(tmp_path, {"a": b"1", "src/b": b"2"}))
    os.utime(tmp_path / "a", (1, 1))
    (tmp_path / "a").chmod(0o600)
    clutter = [".env", ".env.local", "src/.env", ".git/config", "lib/__pycache__/x.pyc", "env/pyvenv.cfg"]
    fill(tmp_path, dict.fromkeys(clutter, b"MARKER"))
    # A walk that entered the environment would refuse this.
    (tmp_path / "env/python").symlink_to("nowhere")
    assert packed(tmp_path) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_nested_ignore_files(tmp_path, encoding):
    rules = {
        ".gitignore": "*.log\r\n/build/\r\n*.onnx\r\n",
        ".pplignore": "!model.onnx\r\n!.env\r\n",
        "src/.gitignore": "!keep.log\r\n/local\r\n",
    }
    kept = ["local", "model.onnx", "src/build/x", "src/keep.log"]
    left = ["a.log", "build/x", "old.onnx", "src/b.log", "src/local", ".env"]
    fill(
        tmp_path,
        {name: text.encode(encoding) for name, text in rules.items()} | dict.fromkeys(kept + left, b""),
    )
    assert names(packed(tmp_path)) == sorted([*rules, *kept])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_pplignore_may_have_any_line_ends(tmp_path, end):
    fill(tmp_path, {".pplignore": f"# data{end}a{end}b{end}".encode(), "a": b"", "b": b"", "c": b""})
    assert names(packed(tmp_path)) == [".pplignore", "c"]


TREE = [
    "a/a/a",
    "a/a/b",
    "a/b",
    "a/keep.txt",
    "ab/a",
    "ab/b/z",
    "b",
    "é",
    "a b",
    "b ",
    "[a]",
    "!a",
    "#a",
    "-",
    "A1",
]
NAME_PATTERNS = [
    "a",
    "b",
    "ab",
    "*",
    "**",
    "?",
    "??",
    "a*",
    "*.txt",
    "keep.txt",
    "[a-c]",
    "[z-a]",
    "[!a]",
    "[",
    "[]-]",
]
NAME_PATTERNS += [
    "[[:upper:]][[:digit:]]",
    "[[:odd:]]",
    r"\[a]",
    r"\!a",
    r"\#a",
    "#a",
    "b ",
    r"b\ ",
    "a b",
    "\\",
    "é",
]
PATTERN = st.builds(
    lambda start, parts, end: start + "/".join(parts) + end,
    st.sampled_from(["", "", "/", "!", "!/"]),
    st.lists(st.sampled_from(NAME_PATTERNS), min_size=1, max_size=3),
    st.sampled_from(["", "", "/"]),
)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = fill(tmp_path_factory.mktemp("repository"), dict.fromkeys(TREE, b""))
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(PATTERN, max_size=5), st.lists(PATTERN, max_size=2))
@example(["a/**", "!a/keep.txt"], [])
@example(["[z-a]", "a/", "!a/b"], ["!b"])
def test_what_is_packed_is_what_git_would_add(repository, outer, inner):
    fill(repository, {".gitignore": "\n".join(outer).encode(), "a/.gitignore": "\n".join(inner).encode()})
    listing = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
    expected = subprocess.check_output(listing, cwd=repository, text=True).split("\0")[:-1]
    assert names(packed(repository)) == sorted(expected)


def test_links_inside_are_followed(tmp_path):
    fill(tmp_path, {"data/x": b"1"})
    (tmp_path / "file").symlink_to("data/x")
    (tmp_path / "folder").symlink_to(tmp_path / "data")
    assert names(packed(tmp_path)) == ["data/x", "file", "folder/x"]


def test_every_odd_entry_is_refused_by_name(tmp_path):
    folder = fill(tmp_path / "in", {".env": b"", "../outside": b"", "a/x": b"", "b/x": b""})
    links = {"out": "../outside", "dangling": "no", "self": "self", "a/up": "..", "key": ".env"}
    for name, target in {**links, "b/to_c": "../c", "c/to_b": "../b"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    written = io.BytesIO()
    with pytest.raises(PplError) as caught:
        pack(folder, written, limits.PACKAGE, ignore=True)
    assert set(caught.value.fields) == {*links, "pipe", "b/to_c/to_b", "c/to_b/to_c"}
    assert not written.getvalue()


def test_the_limit_is_refused_from_sizes(tmp_path):
    os.truncate(fill(tmp_path, {"huge.bin": b""}) / "huge.bin", 100 * limits.GB)
    with pytest.raises(PplError, match=r"huge\.bin") as caught:
        packed(tmp_path)
    assert caught.value.code == "too_large"


def test_big_files_are_streamed(tmp_path):
    os.truncate(fill(tmp_path / "in", {"big": b""}) / "big", 32 * limits.MB)
    tracemalloc.start()
    with (tmp_path / "a.tar").open("wb") as stream:
        pack(tmp_path / "in", stream, limits.PACKAGE, ignore=False)
    unpack(tmp_path / "a.tar", tmp_path / "out", limits.PACKAGE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * limits.MB
    assert (tmp_path / "out/big").stat().st_size == 32 * limits.MB


SPARSE = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": str(10**12)}
END = bytes(1024)
REFUSED = {
    "../up is not a path inside": header("../up") + END,
    "/root is not a path inside": header("/root") + END,
    "soft is a link": header("soft", type=tarfile.SYMTYPE, linkname="..") + END,
    "hard is a link": header("hard", type=tarfile.LNKTYPE, linkname="../x") + END,
    "pipe is not a plain": header("pipe", type=tarfile.FIFOTYPE) + END,
    "old is not a plain": header("old", type=tarfile.GNUTYPE_SPARSE) + END,
    "notes is not a plain": header("notes", type=tarfile.XHDTYPE, size=2**32) + END,
    "holes is a sparse": header("holes", pax_headers=SPARSE) + END,
    "short is cut short": header("short", size=10**12) + END,
    "a appears twice": header("a") * 2 + END,
    "a is both": header("a/b") + header("a") + END,
    "too long a path": header("a/" * 500 + "b") + END,
    "not a whole": header("a"),
    "uncompressed": gzip.compress(header("a") + END),
}


@pytest.mark.parametrize("problem", REFUSED)
def test_odd_archives_are_refused_before_anything_is_written(tmp_path, problem):
    (tmp_path / "a.tar").write_bytes(REFUSED[problem])
    with pytest.raises(PplError, match=problem):
        unpack(tmp_path / "a.tar", tmp_path / "out", limits.PACKAGE)
    assert os.listdir(tmp_path) == ["a.tar"]


def test_implied_folders_count_as_entries(tmp_path, monkeypatch):
    monkeypatch.setenv(limits.ENTRIES.variable, "3")
    (tmp_path / "a.tar").write_bytes(header("a/b/c/d") + END)
    with pytest.raises(PplError, match="3 entries"):
        check(tmp_path / "a.tar", limits.PACKAGE)


def test_a_folder_with_content_is_not_unpacked_into(tmp_path):
    (tmp_path / "a.tar").write_bytes(header("a.tar") + END)
    with pytest.raises(PplError, match="not an empty folder"):
        unpack(tmp_path / "a.tar", tmp_path, limits.PACKAGE)


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.dictionaries(st.integers(0, 2047), st.integers(0, 255), max_size=4), st.integers(0, 600))
def test_a_damaged_archive_is_read_or_refused(tmp_path_factory, damage, cut):
    content = bytearray(header("é/x") + header("y") + END)
    for position, byte in damage.items():
        content[position] = byte
    archive = tmp_path_factory.getbasetemp() / "damaged.tar"
    archive.write_bytes(content[: len(content) - cut])
    try:
        assert all(not each.name.startswith(("/", "../")) for each in check(archive, limits.PACKAGE))
    except PplError as error:
        assert error.code == "invalid"
