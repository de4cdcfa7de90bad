"""Runs the examples of README.md and of each page in docs/.

The fenced blocks of a page run in order, in one temporary folder:

- A block whose first line is a comment with just a file name, such as `# my_cell.py`, is saved
  under that name, so that later blocks can use it in `plugins` or `defaults`.
- `python` blocks share one namespace. Where one calls `rnnlab.load("FOLDER")`, a briefly trained
  `char_lm` is put there first.
- A `yaml` block must build and take a batch. With `defaults`, it is an experiment as it stands.
  Without, it is laid over `char_lm`, and its `model`, if it has one, replaces that one's. A block
  with `type` at its top level is a cell, and is put between an embedding and an output layer.
- Blocks in other languages (`sh`, `text`, `json`) are not run.
"""

import re
import textwrap
from pathlib import Path

import pytest
import yaml

from rnnlab.cli import main
from rnnlab.registry import catalogue

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.(?:py|ya?ml))\n")
BRIEFLY = ["backend=eager", "trainer.max_steps=1", "data.val_fraction=0.0001", "task.length=5"]


def run_python(code, file, namespace):
    for folder in re.findall(r'rnnlab\.load\("([^"]+)"', code):
        if not Path(folder).exists():
            assert main(["train", f"hydra.run.dir={folder}", *BRIEFLY]) == 0
    exec(compile(code, file, "exec"), namespace)


def run_yaml(text, file):
    content = yaml.safe_load(text)
    if "type" in content:
        layers = {
            "embed": {"type": "embedding", "output_size": 64},
            "rnn": {"type": "recurrent", "cell": content},
            "head": {"type": "linear"},
        }
        content = {"model": {"type": "sequential", "layers": layers}}
    if "defaults" not in content:
        without_model = ["rnnlab", {"data": "text"}, {"task": "language_model"}]
        content["defaults"] = without_model if "model" in content else ["char_lm"]
        file = Path("completed.yaml")
        file.write_text(yaml.safe_dump(content, sort_keys=False))
    assert main(["explain", str(file), "backend=eager"]) == 0, text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "_registered", {})
    namespace = {"__name__": "__main__"}
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    examples = [
        (kind, textwrap.dedent(text)) for _, kind, text in blocks if kind in ("python", "yaml")
    ]
    if not examples:
        pytest.skip(f"{page.name} has no Python or YAML example")
    for number, (kind, text) in enumerate(examples):
        named = FILE_NAME.match(text)
        file = tmp_path / (
            named[1] if named else f"example_{number}.{'py' if kind == 'python' else kind}"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        if kind == "python":
            run_python(text, file, namespace)
        else:
            run_yaml(text, file)
