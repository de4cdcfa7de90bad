from pathlib import Path

import pytest

from rnnlab.registry import ConfigError
from rnnlab.run.compose import Experiment, to_yaml
from rnnlab.run.sweep.plan import Plan
from rnnlab.run.sweep.space import grid

CELLS = "model.layers.rnn.cell.cells"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compose(*overrides, name="custom_cell"):
    return Experiment(name, overrides).config()


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def cells(config):
    return config.model["layers"]["rnn"]["cell"]["cells"]


def test_a_valid_key_needs_no_plus_and_hydras_prefixes_work():
    config = compose("data.unroll=5", "+data.level=word", "++seed=3", "~trainer.gradient_clip_val")
    assert config.data == {"type": "text", "unroll": 5, "level": "word"}
    assert config.seed == 3 and "gradient_clip_val" not in config.trainer


def test_a_list_item_and_an_expression_can_be_overridden():
    config = compose(
        "optimizer.betas=[0.9,0.99]", "optimizer.betas.1=0.5", f"{CELLS}.upper.nodes.f=tanh(x * 2)"
    )
    assert config.optimizer["betas"] == [0.9, 0.5]
    assert cells(config)["upper"]["nodes"]["f"] == "tanh(x * 2)"


def test_a_new_type_drops_the_inherited_keys_that_it_lacks_and_says_so(caplog):
    assert cells(compose(f"{CELLS}.lower.type=gru"))["lower"] == {"type": "gru", "hidden_size": 128}
    assert f"{CELLS}.lower: type gru drops the inherited layer_norm" in caplog.text
    write("adam.yaml", "defaults: [char_lm]\noptimizer: {lr: 0.5, betas: [0.9, 0.9]}")
    assert compose("optimizer.type=sgd", name="adam.yaml").optimizer == {"type": "sgd", "lr": 0.5}
    assert compose("optimizer=sgd", name="adam.yaml").optimizer == {"type": "sgd", "lr": 1.0}


@pytest.mark.parametrize("step", [1, -1])
def test_a_key_given_with_the_new_type_is_refused_and_not_dropped(step):
    overrides = [f"{CELLS}.lower.type=gru", f"{CELLS}.lower.layer_norm=true"][::step]
    with pytest.raises(ConfigError, match=r"lower\.layer_norm: unknown key"):
        compose(*overrides)


def test_null_removes_a_part_or_a_node():
    assert list(cells(compose(f"{CELLS}.upper=null"))) == ["lower"]
    assert list(cells(compose(f"{CELLS}.upper.nodes.n=null"))["upper"]["nodes"]) == ["f", "h_new"]


def test_added_parts_go_where_they_say():
    write(
        "more.yaml",
        """
        defaults: [custom_cell, _self_]
        model:
          layers:
            second: {type: relu, after: first}
            first: {type: dropout, after: embed}
            embed: null
        """,
    )
    config = compose(
        "model.layers.last.type=tanh", "model.layers.last.before=head", name="more.yaml"
    )
    assert list(config.model["layers"]) == ["first", "second", "rnn", "last", "head"]
    assert config.model["layers"]["first"] == {"type": "dropout"}


def test_an_added_part_can_be_removed_and_its_followers_stay_in_place():
    added = (
        "a: {type: relu, after: embed}, b: {type: relu, after: a}, c: {type: relu, after: embed}"
    )
    name = write("more.yaml", f"defaults: [char_lm]\nmodel: {{layers: {{{added}}}}}")
    layers = compose("model.layers.a=null", name=name).model["layers"]
    assert list(layers) == ["embed", "b", "c", "rnn", "head"]


def test_a_graph_has_no_order_to_ask_for():
    assert "norm" in cells(compose(f"{CELLS}.upper.layers.norm.type=layer_norm"))["upper"]["layers"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.layers.drop.type=dropout", "must say `after: NAME`"),
        (f"{CELLS}.top={{type:gru,hidden_size:4}}", "must say `after: NAME`"),
        ("model.layers.drop={type:dropout,after:embd}", "Did you mean 'embed'"),
        (f"{CELLS}.lowr.hidden_size=4", "lowr: no such part. Did you mean 'lower'"),
        (f"{CELLS}.uper=null", "uper: no such part. Did you mean 'upper'"),
        ("~model.layers.hed", "Did you mean 'head'"),
    ],
)
def test_a_part_that_is_misspelt_or_has_no_place(override, message):
    with pytest.raises(ConfigError, match=message):
        compose(override)


def test_another_model_replaces_the_experiments():
    expected = compose("model=gru", name="char_lm").model
    assert list(expected["layers"]) == ["embed", "rnn", "head"]
    assert compose("model=gru", name="word_lm").model == expected
    inherited = write("swap.yaml", "defaults: [word_lm, {model: gru}, _self_]")
    assert compose(name=inherited).model == expected
    assert cells(compose(f"{CELLS}.lower.hidden_size=7", "model=gru"))["lower"]["hidden_size"] == 7


def test_a_chosen_group_wins_over_the_experiment():
    assert compose("trainer=debug").trainer["max_steps"] == 5


def test_a_users_folder_supplies_groups_and_files():
    write("mine/model/small.yaml", "type: embedding")
    write("mine/size/short.yaml", "# @package data\nunroll: 3")
    write("mine/size/long.yaml", "# @package data\nunroll: 300")
    write("mine/plugins/empty.py", "")
    write("mine/book.txt", "text")
    name = write("mine/é (1).yml", "defaults: [char_lm, {size: short}]\ndata: {train: book.txt}")
    config = compose("model=small", "size=long", "plugins=[plugins/empty.py]", name=name)
    assert config.model == {"type": "embedding"}
    assert config.data == {"type": "text", "unroll": 300, "train": f"{Path.cwd()}/mine/book.txt"}
    assert config.plugins == [f"{Path.cwd()}/mine/plugins/empty.py"]


def test_a_users_experiment_may_share_a_name_with_the_one_that_it_extends():
    write("experiments/char_lm.yaml", "\ufeffdefaults: [char_lm, _self_]\r\nseed: 9\r\n")
    config = compose(name="char_lm")
    assert config.seed == 9 and list(cells(config)) == ["lower", "upper"]


def test_a_key_of_the_users_own_is_allowed_only_if_something_uses_it():
    name = write("own.yaml", "defaults: [char_lm]\nsteps: 7\ndata: {unroll: '${steps}'}")
    assert compose("steps=9", name=name).data["unroll"] == 9
    with pytest.raises(ConfigError, match="steps: unknown key"):
        compose("data.unroll=3", name=name)


def test_a_saved_config_composes_to_itself():
    config = compose(f"data.train={write('${x} no.txt', 'text')}", "optimizer.eps=1e-9")
    assert compose(name=write("saved.yaml", to_yaml(config))) == config


def test_a_grid_takes_hydras_sweeps_and_awkward_file_names():
    words = ["optimizer.betas=[0.5,0.6]", "seed=range(2)", "data.train=é.txt,b (1).txt"]
    plan = Plan.of("custom_cell", words)
    assert plan.shared == words[:1]
    configs = [plan.experiment(point).config() for point in grid(plan.axes)]
    assert [(config.seed, Path(config.data["train"]).name) for config in configs] == [
        (seed, name) for seed in (0, 1) for name in ("é.txt", "b (1).txt")
    ]
