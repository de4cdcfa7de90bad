import pytest
import torch

import rnnlab
from rnnlab import nn, optim, registry


@pytest.mark.parametrize("kind", registry.KINDS)
def test_every_name_leads_to_a_class_of_its_own(kind):
    classes = [registry.lookup(name, kind) for name in registry.names(kind)]
    assert classes and all(isinstance(cls, type) for cls in classes)
    assert len(set(classes)) == len(classes)


def test_torchs_classes_go_by_either_spelling():
    for name in ("adamw", "AdamW"):
        assert registry.lookup(name, "optimizer") is optim.AdamW
    assert registry.lookup("RMSprop", "optimizer") is torch.optim.RMSprop
    plateau = registry.lookup("reduce_lr_on_plateau", "scheduler")
    assert plateau is torch.optim.lr_scheduler.ReduceLROnPlateau


@pytest.mark.parametrize("kind", registry.KINDS)
def test_a_users_class_joins_the_kind_of_its_base(kind):
    cls = type("Mine", (registry.lookup(registry.names(kind)[0], kind),), {})
    assert rnnlab.register("mine")(cls) is cls
    assert [each for each in registry.KINDS if "mine" in registry.names(each)] == [kind]
    assert registry.lookup("mine", kind) is cls


def test_a_name_can_be_taken_again_only_by_the_same_class():
    for _ in range(2):
        latest = rnnlab.register("mine")(type("Mine", (nn.GRUCell,), {}))
    assert registry.lookup("mine") is latest
    with pytest.raises(ValueError, match="taken by Mine"):
        rnnlab.register("mine")(type("Other", (nn.GRUCell,), {}))


def test_a_users_class_hides_a_built_in_one():
    mine = rnnlab.register("lstm")(type("Mine", (nn.GRUCell,), {}))
    assert registry.lookup("lstm") is mine and registry.names().count("lstm") == 1


def test_register_refuses_a_missing_name_and_a_class_of_no_kind():
    with pytest.raises(TypeError, match="needs a name"):
        rnnlab.register(nn.GRUCell)
    with pytest.raises(TypeError, match="cannot register dict"):
        rnnlab.register("mine")(dict)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy_takes_classes_on_the_last_axis(reduction):
    logits, targets = torch.randn(3, 3, 3), torch.randint(3, (3, 3))
    expected = -logits.log_softmax(-1).gather(-1, targets[..., None])[..., 0]
    loss = registry.lookup("cross_entropy")(reduction)(logits, targets)
    torch.testing.assert_close(loss, expected.mean() if reduction == "mean" else expected)
