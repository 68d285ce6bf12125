import pytest

from ppl.errors import PplError
from ppl.formats.requirements import parse_requirements

FILES = {"src/a-1-py3-none-any.whl", "vendor/b-1.tar.gz"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_pins_and_local_packages(encoding):
    text = (
        "numpy == 2.1.0  # größer\r\n\r\nhttpx[http2]==0.28.1 \\\r\n  ; sys_platform == 'linux'\r\n"
        ".\\a-1-py3-none-any.whl\r\n../vendor/b-1.tar.gz\r\nvendor/b-1.tar.gz"
    )
    found = parse_requirements(text.encode(encoding), FILES.__contains__)
    assert found.packages == sorted(FILES)
    assert found.lines == [
        "./src/a-1-py3-none-any.whl",
        "./vendor/b-1.tar.gz",
        'httpx[http2]==0.28.1; sys_platform == "linux"',
        "numpy==2.1.0",
    ]


def test_every_other_line_is_refused_with_its_number():
    lines = {
        "numpy": "exact",
        "numpy>=2": "exact",
        "numpy==2.*": "exact",
        "numpy=2": "NAME==VERSION",
        "-r other.txt": "options",
        "a==1 --no-binary a": "options",
        "a @ https://example.invalid/a.whl": "URLs",
        "../../a-1-py3-none-any.whl": "outside",
        "/a-1-py3-none-any.whl": "outside",
        "gone-1-py3-none-any.whl": "no file",
        "./folder": "must name a wheel",
    }
    with pytest.raises(PplError) as caught:
        parse_requirements("\n".join(lines).encode(), FILES.__contains__)
    for number, (line, problem) in enumerate(lines.items(), 1):
        assert caught.value.fields[line].startswith(f"src/requirements.txt:{number}: ")
        assert problem in caught.value.fields[line]
