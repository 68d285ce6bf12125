import tracemalloc

import pytest

from ppl.home import Home
from ppl.runtime.engine.masker import Lines, Masker
from ppl.runtime.logs import LogWriter, delete_log, read_log


def test_a_log_is_read_by_vertex_tail_and_position_across_writers(tmp_path):
    home = Home(tmp_path)
    LogWriter(home, "dep").write("a", ["one", "two"])
    with (home.logs / "deployments" / "dep.jsonl").open("ab") as log:
        log.write(b'{"seq":3,"torn')
    LogWriter(home, "dep").write("b", ["drei\r ü"])

    def read(**options):
        return [(line.seq, line.text) for line in read_log(home, "dep", **options)]

    assert read() == [(1, "one"), (2, "two"), (3, "drei\r ü")]
    assert read(vertex="a", tail=1) == [(2, "two")]
    assert read(after=2) == [(3, "drei\r ü")]
    assert read(tail=0) == []
    delete_log(home, "dep")
    assert read() == []


def test_two_writers_number_a_long_log_in_order_and_read_only_its_end(tmp_path):
    home = Home(tmp_path)
    writers = LogWriter(home, "dep"), LogWriter(home, "dep")
    texts = ["x" * size for size in (0, 70_000, 65_500, 200_000, *range(500))]
    for n, text in enumerate(texts):
        writers[n % 2].write("a", [text])
    assert [(line.seq, line.text) for line in read_log(home, "dep")] == list(enumerate(texts, 1))
    tracemalloc.start()
    writers[0].write("a", ["last"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (home.logs / "deployments" / "dep.jsonl").stat().st_size / 2


def test_a_log_keeps_its_newest_lines_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("PPL_MAX_LOG_BYTES", "4000")
    home = Home(tmp_path)
    writer = LogWriter(home, "dep")
    for n in range(1, 501):
        writer.write("a", [f"line {n}"])
    numbers = [line.seq for line in read_log(home, "dep")]
    assert len(numbers) > 20 and numbers == list(range(numbers[0], 501))
    assert sum(path.stat().st_size for path in home.logs.rglob("*.jsonl")) <= 4000


@pytest.mark.slow
def test_a_secret_is_masked_wherever_the_output_is_cut():
    key = "-----BEGIN KEY-----\nMIIsecretsecret\n-----END KEY-----"
    printed = f"{'ü' * 7995}hunter2hunter2{'x' * 30}\r\n{key}\n{key!r}".encode()
    for step in (1, 7, 4096):
        lines = []
        splitter = Lines(Masker(["hunter2hunter2", key, ""]), lambda new, _, lines=lines: lines.extend(new))
        for start in range(0, len(printed), step):
            splitter.feed(printed[start : start + step])
        splitter.close()
        assert "".join(lines).replace("*", "").replace("\\n", "") == "ü" * 7995 + "x" * 30 + "''"
        assert max(map(len, lines)) == 8000


def test_two_gateways_share_a_log_during_a_restart(tmp_path):
    home = Home(tmp_path)
    old, new = LogWriter(home, "dep"), LogWriter(home, "dep")
    for number, writer in enumerate((old, new, new, old, new), 1):
        writer.write("a", [str(number)])
    assert [(line.seq, line.text) for line in read_log(home, "dep")] == [(n, str(n)) for n in range(1, 6)]
