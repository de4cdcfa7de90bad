"""`data.dataset`, against a server on loopback. No test asks for a real address."""

import gzip
import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import rnnlab
from rnnlab.data import TextData, public
from rnnlab.data.public import PublicFile, PublicSet, public_sets, with_public_files

TEXTS = {
    "train": b"the cat sat on the mat\n" * 12,
    "val": b"the mat sat\n" * 3,
    "test": b"on the cat\n" * 3,
}
TOY = "data.train=null data.dataset=toy"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        split = Path(self.path).stem
        self.server.asked.append(split)
        if split not in self.server.texts:
            return self.send_error(404)
        text = self.server.texts[split]
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text[: self.server.cut])

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Serves the sets `toy`, and `lone`, which has no validation file."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts, server.asked, server.cut = dict(TEXTS), [], None
        address = f"http://127.0.0.1:{server.server_port}"
        files = {
            split: PublicFile(f"{address}/{split}.txt", hashlib.sha256(text).hexdigest())
            for split, text in TEXTS.items()
        }
        notes = {"about": "Cats", "credit": "nobody", "terms": "Free.", "folder": "toy"}
        sets = {
            "toy": PublicSet(**notes, files=files, options={"level": "char", "header": False}),
            "lone": PublicSet(**notes, files={s: files[s] for s in ("train", "test")}),
        }
        monkeypatch.setattr(public, "public_sets", lambda: sets)
        monkeypatch.setenv("RNNLAB_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def fill(splits, **keys):
    return with_public_files({"type": "text", "dataset": "toy"} | keys, splits)


def save_copies(folder, compress=False):
    folder.mkdir(parents=True)
    for split, text in TEXTS.items():
        name, content = (
            (f"{split}.txt.gz", gzip.compress(text)) if compress else (f"{split}.txt", text)
        )
        (folder / name).write_bytes(content)


def test_a_set_is_downloaded_once_and_scores_as_its_files_do(train, cli, server):
    save_copies(Path("own"))
    by_file = train(" ".join(f"data.{split}=own/{split}.txt" for split in TEXTS), "by_file")
    assert train(TOY).json() == by_file.json()
    assert json.loads(cli("eval run").out) == pytest.approx(by_file.json())
    assert server.asked == ["train", "val", "test"]
    assert Path("cache/public/toy/val.txt").read_bytes() == TEXTS["val"]
    shutil.rmtree("cache")
    assert cli("predict run text.txt").status == cli("eval run data.test=text.txt").status == 0
    assert len(server.asked) == 3


@pytest.mark.parametrize(
    ("dataset", "split", "fetched"),
    [("toy", "val", "val"), ("lone", "val", "train"), ("lone", "test", "test")],
)
def test_only_what_a_split_needs_is_fetched(server, dataset, split, fetched):
    fill([split], dataset=dataset)
    assert server.asked == [fetched]


def test_the_users_keys_win(server):
    section = fill(TEXTS, test="mine.txt", level="word")
    assert (section["test"], section["level"]) == ("mine.txt", "word")
    assert server.asked == ["train", "val"]
    assert fill([])["level"] == "char" and "header" not in section


def test_the_users_training_file_displaces_the_whole_set(train, server):
    run = train("data.dataset=toy")
    assert "no file of the set toy is used" in run.outcome.err
    assert "test/loss" not in run.json() and not server.asked


@pytest.mark.parametrize("fault", ["altered", "cut short", "gone", "offline"])
def test_a_failed_download_leaves_nothing_and_names_the_way_out(train, server, fault):
    if fault == "altered":
        server.texts["train"] = TEXTS["train"].upper()
    elif fault == "cut short":
        server.cut = 10
    elif fault == "gone":
        del server.texts["train"]
    else:
        server.shutdown()
        server.server_close()
    error = train(TOY, status=2).outcome.err
    assert "data.folder=DIR" in error and ("SHA256" in error) == (fault == "altered")
    assert not Path("run").exists()
    assert {path.suffix for path in Path("cache/public/toy").iterdir()} <= {".lock"}


def test_a_damaged_file_in_the_cache_is_fetched_again():
    path = Path(fill(["val"])["val"])
    path.write_text("the")
    assert Path(fill(["val"])["val"]).read_bytes() == TEXTS["val"]


@pytest.mark.parametrize(("folder", "compress"), [("my sets=é", True), ("my sets=é/toy", False)])
def test_a_folder_serves_from_anywhere(train, cli, server, monkeypatch, folder, compress):
    save_copies(Path("my sets=é/toy"), compress)
    run = train(f"{TOY} 'data.folder={folder}'")
    monkeypatch.chdir("run")
    assert json.loads(cli("eval .").out) == pytest.approx(run.json())
    assert not server.asked


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.dataset=tyo", "Did you mean 'toy'?"),
        ("data.datset=toy", "Did you mean 'dataset'?"),
        ("data.dataset=[toy]", "data.dataset: expected text"),
        ("data.folder=copies", "data.folder: needs data.dataset"),
        (f"{TOY} data.folder=nowhere", "no train.txt or train.txt.gz in"),
        (f"{TOY} data.folder=copies", "name it with data.val"),
    ],
)
def test_bad_input(train, overrides, message):
    save_copies(Path("copies"))
    Path("copies/val.txt").write_bytes(TEXTS["val"][:-5])
    assert message in train(overrides, status=2).outcome.err


def test_a_users_data_type_keeps_its_own_key_of_that_name():
    @rnnlab.register("mine")
    class Mine(TextData):
        def __init__(self, folder: str, **options):
            super().__init__(**options)

    section = {"type": "mine", "folder": "somewhere"}
    assert with_public_files(section, ["train"]) == section


def test_list_gives_credit_and_terms(cli):
    assert "Cats. Credit: nobody. Terms: Free." in cli("list").out


@pytest.mark.skipif("RNNLAB_DATA_DIR" not in os.environ, reason="needs RNNLAB_DATA_DIR")
def test_the_checksums_are_those_of_the_real_files(monkeypatch):
    monkeypatch.setattr(public, "public_sets", public_sets)
    for name, entry in public_sets().items():
        section = fill(TEXTS, dataset=name, folder=os.environ["RNNLAB_DATA_DIR"])
        assert all(Path(section[split]).is_file() for split in entry.files)
