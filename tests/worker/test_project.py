from ppl.worker.project import doomed_databases


def test_only_a_sqlite_file_is_advised_to_be_a_volume_by_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.db", "b.duckdb", "c.txt"):
        (tmp_path / name).touch()
    assert [warning.split()[-1] for warning in doomed_databases()] == ["db:a.db", "db:data"]
