"""Files, pictures and text keep their names and their orientation, and results do not pile up on disk."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ppl.worker.hints.leaves import leaf_form
from runtime.rig import builtin, ended, request
from runtime.test_bodies import curl

OCTETS = {"accept": "application/octet-stream"}


@pytest.fixture(scope="module")
def namer(projects):
    return projects.serve("from pathlib import Path\ndef f(file: Path) -> str:\n    return file.name")


def test_a_file_keeps_its_name_however_it_is_sent(projects, namer, tmp_path):
    url = namer.expose()
    (table := tmp_path / "visits.csv").write_text("a,b")
    assert curl(url, "-F", f"table=@{table}") == "visits.csv"
    assert request(url, "a,b", {"content-type": "text/csv; charset=utf-8"}).json == "file.csv"
    assert request(url, "a,b", {"content-disposition": 'attachment; filename="a.tar.gz"'}).json == "a.tar.gz"
    assert namer("data:text/csv;base64,YQ==") == "file.csv"
    assert namer("data:;name=%C3%A9t%C3%A9.md;base64,YQ==") == "été.md"
    job = request(url, "a,b", {"content-type": "text/csv", "prefer": "respond-async"})
    assert ended(job.headers["location"])["output"] == "file.csv"
    assert curl(url, "--data-binary", "%PDF-1") == "file.pdf"
    assert curl(url, "-F", "a=%PDF-1;filename=blob;type=application/octet-stream") == "blob.pdf"


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("..%2F..%2Fa.csv", "a.csv"),
        ("C%3A%5CUsers%5Ca.csv", "a.csv"),
        ("-$(a b)%00.csv", "__a_b__.csv"),
        ("..", "file"),
        ("界" * 300 + ".csv", "界" * 56 + ".csv"),
    ],
    ids=range(5),
)
def test_a_callers_name_is_one_harmless_word(namer, given, used):
    assert namer(f"data:;name={given};base64,YQ==") == used


def test_only_a_path_gets_the_name_and_other_code_gets_plain_bytes(projects, tmp_path):
    (table := tmp_path / "a.csv").write_text("a")
    (empty := tmp_path / "b.txt").touch()
    served = projects.serve("""
        from pathlib import Path
        def f(files: list[Path], content: bytes, note: Path | None = None) -> list[str]:
            return [*(each.name for each in (*files, note)), type(content).__name__]
    """)
    parts = [f"files=@{table}", f"files=@{empty}", f"content=@{table}", f"note=@{empty}"]
    assert curl(served.expose(), *(f"-F{each}" for each in parts)) == ["a.csv", "b.txt", "b.txt", "bytes"]
    rig = projects.rig
    plain = rig.deploy(rig.vertex("run(lambda data: type(data).__name__)", takes="Bytes", gives="String"))
    assert curl(plain.expose(), "-F", f"a=@{table}") == "bytes"


def test_a_returned_file_has_its_name_and_type(projects):
    served = projects.serve("""
        from pathlib import Path
        def f(name: str) -> Path:
            Path(name).write_text("a,b")
            return Path(name)
    """)
    url = served.expose()
    for accepted in ("application/octet-stream", "text/csv"):
        reply = request(url, '"out.csv"', {"accept": accepted})
        assert (reply.body, reply.headers["content-type"]) == (b"a,b", "text/csv")
        assert reply.headers["content-disposition"] == 'attachment; filename="out.csv"'
    odd = request(url, json.dumps('é"\r\n.csv.gz'), OCTETS).headers
    assert (odd["content-type"], odd["content-disposition"]) == (
        "application/octet-stream",
        """attachment; filename="e___.csv.gz"; filename*=UTF-8''%C3%A9%22%0D%0A.csv.gz""",
    )
    assert request(url, '"out.csv"', {"accept": "*/*"}).json == "YSxi"


MAKER = """
    import functools, os, tempfile
    from pathlib import Path
    def make(folder=None):
        file = Path(tempfile.mkdtemp(dir=folder), "clip.bin")
        file.write_text("clip")
        return file
    kept, named = functools.lru_cache(1)(lambda key: make()), functools.cache(lambda key: str(make()))
    def f(way: str, key: int = 0) -> Path | list[str]:
        if way == "list":
            return [str(each) for each in Path(os.environ["TMPDIR"]).glob("tmp*")]
        return {
            "fresh": make,
            "kept": lambda: kept(key),
            "named": lambda: Path(named(key)),
            "cache": lambda: make(os.environ["PPL_CACHE_DIR"]),
            "source": lambda: Path("app.py"),
        }[way]()
"""


def test_a_result_in_the_scratch_folder_goes_once_it_is_sent_unless_it_is_returned_again(projects):
    served, clip = projects.serve(MAKER), base64.b64encode(b"clip").decode()

    def left():
        folders = served({"way": "list"})
        return len(folders), sum(any(Path(folder).iterdir()) for folder in folders)

    for _ in range(30):
        assert served({"way": "fresh"}) == clip
    assert left() == (8, 0)

    # A cache that keeps the Path keeps the file, for however many calls, until it drops it.
    for way in ["kept", *["fresh"] * 20, "kept"]:
        assert served({"way": way}) == clip
    assert served({"way": "kept", "key": 1}) == clip
    assert left()[1] == 1

    for way in ["named", "fresh", "named", *["fresh"] * 20, "named"]:
        assert served({"way": way}) == clip
    assert left()[1] == 2

    assert served({"way": "source"}) == served({"way": "source"})
    assert served({"way": "cache"}) == clip
    assert len(list(projects.rig.home.node.rglob("tests/tmp*/clip.bin"))) == 1


def test_a_stream_and_a_list_of_files_leave_only_the_last_few_behind(projects):
    served = projects.serve("""
        from pathlib import Path
        from typing import Iterator
        def page(name):
            Path(name).write_text(str(len(list(Path().glob("*.txt")))))
            return Path(name)
        def f(count: int) -> Iterator[list[Path]]:
            for n in range(4):
                yield [page(f"{count}-{n}-{each}.txt") for each in range(count)]
    """)
    assert max(int(base64.b64decode(each)) for pages in served(40) for each in pages) < 2 * 40 + 8
    assert base64.b64decode(served(1)[0][0]) == b"8"


def test_a_file_that_calls_add_to_loses_nothing(projects):
    served = projects.serve("""
        from pathlib import Path
        Path("made.log").touch()
        def f(name: str) -> Path:
            with open(name, "a") as log:
                log.write("x")
            return Path(name)
    """)
    for name in ["made.log", "new.log", "other.log", "new.log", *map(str, range(20))]:
        served(name)
    assert [base64.b64decode(served(name)) for name in ("made.log", "new.log")] == [b"xx", b"xxx"]


@pytest.mark.parametrize(("orientation", "turn"), [(1, 0), (3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("format_", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_photo_is_upright_as_an_argument_and_as_a_result(format_, orientation, turn):
    pixels = np.zeros((16, 32), "u1")
    pixels[:8, :8] = 255
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(file, format_, exif=exif)
    load, dump = (leaf_form(Image.Image, (), incoming).convert for incoming in (True, False))
    argument = load(file.getvalue())
    assert argument.format == format_
    results = [Image.open(io.BytesIO(dump(each))) for each in (argument, Image.open(file))]
    for picture in (argument, *results):
        assert np.array_equal(np.array(picture.convert("L")) > 127, np.rot90(pixels, turn) > 127)
        assert picture.getexif().get(0x0112, 1) == 1


@pytest.mark.parametrize(
    "pixels", [np.array([[0.25, -3]], "f4"), np.array([[-1, 70_000]], "i4"), np.array([[0, 60_000]], "i4")]
)
def test_a_pictures_values_are_not_clipped(pixels):
    content = leaf_form(Image.Image, (), incoming=False).convert(Image.fromarray(pixels))
    assert np.array_equal(Image.open(io.BytesIO(content)), pixels)


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        ("text/plain", b'say "hi"\r\n', 'say "hi"\r\n'),
        ("text/plain", b'"hi"', '"hi"'),
        ("text/plain", b"", ""),
        ("text/csv", "a,é".encode("utf-8-sig"), "a,é"),
        ("Text/Markdown; charset=ISO-8859-1", b"\xe9", "é"),
        ("text/plain;charset=UTF-8", b"42", "42"),
        ("text/plain;charset=UTF-8", b'"as fetch sends JSON"', "as fetch sends JSON"),
        ("application/x-www-form-urlencoded", b'"as curl does"', "as curl does"),
    ],
)
def test_a_text_body_is_the_text(projects, content_type, body, text):
    url = projects.rig.deploy(builtin("pack", ["input"], ["String"], "(String,)")).expose()
    assert request(url, body, {"content-type": content_type}).json == [text]


def test_json_that_is_labelled_as_text_still_reaches_other_types(projects):
    url = projects.rig.deploy(builtin("pack", ["input"], ["[Int64]"], "([Int64],)")).expose()
    assert request(url, "[1]", {"content-type": "text/plain"}).json == [[1]]
    assert request(url, "n\n1", {"content-type": "text/csv"}).json == [[1]]
    refused = request(url, b"\xe9\n1", {"content-type": "text/csv"})
    assert (refused.status, refused.json["error"]["error"]) == (422, "The body is not text in UTF-8.")
