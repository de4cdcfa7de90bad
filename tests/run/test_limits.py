import pytest

from rnnlab.registry import ConfigError
from rnnlab.run.compose import Experiment, to_yaml
from rnnlab.run.limits import MAX_DEPTH


def nested(levels):
    return "{a: " * levels + "1" + "}" * levels


def aliases(levels, width):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]" for n in range(levels))
    return "\n".join(["a0: &a0 [1]", *lines])


def compose(folder, text, *overrides):
    (folder / "mine.yaml").write_text(f"defaults: [char_lm, _self_]\n{text}")
    return Experiment(str(folder / "mine.yaml"), overrides).config()


def test_the_deepest_config_that_is_allowed_composes_and_can_be_saved(tmp_path):
    config = compose(tmp_path, f"task: &shared {nested(MAX_DEPTH - 1)}\ndata: *shared")
    assert to_yaml(config).count(" a:") == 2 * (MAX_DEPTH - 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"task: {nested(MAX_DEPTH)}", "at most 48 levels"),
        ("task: " + "[" * 100_000, "at most 48 levels"),
        ("task: &loop {again: *loop}", "at most 48 levels"),
        (aliases(60, 1), "at most 48 levels"),
        (aliases(12, 9), "at most 50,000"),
    ],
    ids=["mappings", "lists", "loop", "chain of aliases", "tree of aliases"],
)
def test_a_file_past_a_limit_is_refused_whether_run_or_inherited(tmp_path, text, message):
    with pytest.raises(ConfigError, match=rf"mine\.yaml:\d+: .*{message}"):
        compose(tmp_path, text)
    (tmp_path / "heir.yaml").write_text("defaults: [mine]")
    with pytest.raises(ConfigError, match=rf"mine\.yaml:\d+: .*{message}"):
        Experiment(str(tmp_path / "heir.yaml"))


@pytest.mark.parametrize("word", ["task.a=" + "[" * 999 + "]" * 999, "a." * 999 + "a=1"], ids=len)
def test_an_override_past_the_limit_is_refused(word):
    with pytest.raises(ConfigError, match="at most 48 levels"):
        Experiment("char_lm", [word])
