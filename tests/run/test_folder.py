import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from rnnlab.run.folder import CONFIG, Destination, replacing, to_json


def test_eight_runs_started_at_once_get_eight_folders(tmp_path):
    destination, barrier = Destination(tmp_path / "run", "hydra.run.dir", timed=True), Barrier(8)

    def start(_):
        barrier.wait()
        with destination.held() as folder:
            (folder / CONFIG).touch()
        return folder

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(start, range(8)))) == 8


def test_a_folder_that_holds_other_files_can_be_used(tmp_path):
    (tmp_path / "notes.txt").touch()
    with Destination(tmp_path, "hydra.run.dir").held() as folder:
        assert folder == tmp_path


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "last.ckpt"
    path.write_bytes(b"good")
    with pytest.raises(OSError, match="full"), replacing(path) as file:
        file.write(b"half")
        raise OSError("the disk is full")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"good"


def test_an_overflowed_score_is_still_json():
    assert json.loads(to_json({"a": float("inf"), "b": 1.5})) == {"a": None, "b": 1.5}
