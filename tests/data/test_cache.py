import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rnnlab.data.cache import cached
from rnnlab.registry import ConfigError


class Source:
    """A file, cached as its own bytes."""

    def __init__(self, folder):
        self.root, self.file, self.builds = folder / "cache", folder / "data" / "rows", 0
        self.file.parent.mkdir()
        self.file.write_bytes(b"abc")

    def build(self, append):
        self.builds += 1
        for byte in self.file.read_bytes():
            append({"bytes": np.array([byte], np.uint8), "none": np.empty(0)})
            time.sleep(0.005)  # so that rivals overlap, and a later edit has a later time
        return "notes"

    def read(self, options=()):
        arrays, notes = cached(self.file, options, self.build)
        assert notes == "notes" and not len(arrays["none"])
        return arrays["bytes"]

    def stored(self):
        return list(self.root.rglob("bytes"))


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("RNNLAB_CACHE_DIR", str(tmp_path / "cache"))
    return Source(tmp_path)


def test_a_file_is_built_once_for_each_set_of_options_and_then_mapped(source):
    arrays = [source.read(options) for options in (1, 1, 2, 1)]
    assert source.builds == 2
    assert all(bytes(array) == b"abc" and isinstance(array.base, np.memmap) for array in arrays)
    assert list(source.file.parent.iterdir()) == [source.file]


def test_an_edit_that_keeps_size_and_date_replaces_the_entry_under_a_live_reader(source):
    old, status = source.read(), source.file.stat()
    source.file.write_bytes(b"xyz")
    os.utime(source.file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (bytes(source.read()), bytes(old)) == (b"xyz", b"abc")
    assert len(source.stored()) == 1


def test_readers_that_start_together_share_one_build(source):
    with ThreadPoolExecutor(8) as pool:
        assert {bytes(array) for array in pool.map(source.read, [()] * 8)} == {b"abc"}
    assert source.builds == 1


def test_an_interrupted_build_leaves_nothing(source):
    def interrupted(append):
        source.build(append)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached(source.file, (), interrupted)
    assert not source.stored()
    assert bytes(source.read()) == b"abc"


@pytest.mark.parametrize("name", ["bytes", "index.json"])
def test_an_entry_cut_short_is_built_again(source, name):
    source.read()
    os.truncate(next(source.root.rglob(name)), 2)
    assert bytes(source.read()) == b"abc" and source.builds == 2


def test_without_a_place_for_the_cache_reading_still_works(source, caplog):
    source.root.touch()
    assert bytes(source.read()) == b"abc"
    assert "RNNLAB_CACHE_DIR" in caplog.text


def test_a_pipe_is_refused(source):
    source.file.unlink()
    os.mkfifo(source.file)
    with pytest.raises(ConfigError, match="must be a file"):
        source.read()
