"""The diffs in a proposal, without a server."""

import io
import re
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.services.proposals.diffs import compare, folder_entries
from ppl.services.text_diff import line_diff

LINES = st.lists(st.sampled_from("abcdefghijklmnop"), max_size=30)


def patched(old, diff):
    result, at = [], 0
    for line in diff:
        if hunk := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(hunk[1]) - (not hunk[2])
            result, at = result + old[at:start], start
        elif line[0] == "+":
            result.append(line[1:])
        else:
            assert old[at] == line[1:]
            result, at = result + [line[1:]] * (line[0] == " "), at + 1
    return result + old[at:]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(LINES, LINES)
def test_a_diff_turns_the_old_lines_into_the_new(old, new):
    assert patched(old, line_diff(old, new)) == new


@pytest.mark.parametrize("distinct", [5200, 7])
@pytest.mark.parametrize("changed", [[2600], [1, 5000], range(0, 5200, 2)])
def test_a_long_file_shows_only_its_changed_lines(distinct, changed):
    old = [f"row,{number % distinct}" for number in range(5200)]
    new = [line + "0" * 9 * (number in changed) for number, line in enumerate(old)]
    diff = line_diff(old, new)
    assert patched(old, diff) == new and sum(line[0] == "+" for line in diff) == len(changed)


def tarred(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.fixture
def shown(tmp_path):
    def sections(old, new):
        for name, files in (("old", old), ("new", new)):
            (tmp_path / name).write_bytes(tarred(files))
        found = compare("c", folder_entries(tmp_path / "old"), folder_entries(tmp_path / "new"))
        return {section.title.removeprefix("c: "): section.lines for section in found}

    return sections


@pytest.mark.parametrize(
    "package",
    [
        lambda version, code: {f"fees-{version}-py3-none-any.whl": zipped({"fees.py": code})},
        lambda version, code: {f"fees-{version}.tar.gz": tarred({f"fees-{version}/fees.py": code}, "w:gz")},
    ],
)
def test_a_shipped_package_is_compared_inside_and_across_versions(shown, package):
    summary, *inside = shown(package("1.0", b"FEE = 4\n"), package("1.1", b"FEE = 4000\n")).values()
    assert summary[0].count("sha256") == 2 and inside == [["@@ -1 +1 @@", "-FEE = 4", "+FEE = 4000"]]


def test_what_has_no_lines_to_show_is_described(shown):
    new = {
        "empty.py": b"",
        "ends.txt": b"a\r\n",
        "logo.png": b"\x89PNG\0",
        "damaged.whl": b"PK\0",
        "bomb.zip": zipped({"zeros": bytes(40_000_000)}),
        "wide.csv": "né\n".encode("utf-16"),
    }
    sections = shown({"ends.txt": b"a\n"}, new)
    assert len(sections) == len(new)
    assert (sections["empty.py (new)"], sections["ends.txt"]) == (
        ["An empty file."],
        ["Only line ends differ."],
    )
    assert re.fullmatch(r"absent -> 5 bytes, image/png, sha256 \w{12}", sections["logo.png (new)"][0])
    assert sections["wide.csv (new)"][1:] == ["+né"]


def test_bulk_is_listed_and_does_not_crowd_out_code(shown):
    sections = shown({}, {"a.csv": b"0123456789\n" * 500_000, "main.py": b"run()\n"})
    assert list(sections) == ["main.py (new)", "1 changed, too much to show"]
