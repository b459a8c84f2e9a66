"""Whose defaults a model gets."""

import pytest

from crossfield.jobs.inspection.catalogue import describe_model
from crossfield.jobs.training.job import train
from crossfield.models.registry import MODELS_BY_TASK
from crossfield.pipeline.config.load import load_settings, task_defaults
from crossfield.pipeline.config.model import model_class, model_settings
from crossfield.pipeline.errors import UserError
from tests.support import small_config

MINE = """
from dataclasses import dataclass
from crossfield.models.base import Model
from crossfield.models.click.fm import FM
from crossfield.models.click.nfm import NFM, NFMSettings
from crossfield.models.collaborative.ncf import NeuMF, NeuralCF
from crossfield.models.settings import VectorSettings

class MyFM(FM): pass
class MyNFM(NFM): pass
class Grandchild(MyNFM): pass
class MyNeuMF(NeuMF): pass
class Plain(Model): Settings = VectorSettings
class PlainRanker(NeuralCF): Settings = VectorSettings
class Fewer(NFM): Settings = VectorSettings
class Misspelt(FM): task = "clicks"

class Wider(NFM):
    @dataclass(frozen=True)
    class Settings(NFMSettings):
        dim: int = 99
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return lambda name: f"{tmp_path}/mine.py:{name}"


@pytest.mark.parametrize("task", MODELS_BY_TASK)
def test_each_task_has_defaults_and_lists_its_own_models(task):
    defaults = task_defaults(task)
    assert defaults["train"].keys() >= {"epochs", "batch_size", "patience", "optimizer", "tables"}
    assert defaults.get("models", {}).keys() <= MODELS_BY_TASK[task].keys()
    assert {model_class(name).task for name in MODELS_BY_TASK[task]} == {task}


@pytest.mark.parametrize("config", [{}, "criteo", {"preset": "frappe"}])
@pytest.mark.parametrize(
    ("name", "ancestor"), [("MyFM", "fm"), ("Grandchild", "nfm"), ("MyNeuMF", "neumf")]
)
def test_a_subclass_gets_the_settings_of_its_nearest_built_in(mine, config, name, ancestor):
    own, theirs = (load_settings(config, [f"model.name={n}"]) for n in (mine(name), ancestor))
    assert (own.train, own.model.options) == (theirs.train, theirs.model.options)


def test_a_subclass_scores_as_its_ancestor_does(mine, tmp_path):
    config = small_config(tmp_path) | {"train": {"max_steps": 6}}
    own, fm = (train(load_settings(config, [f"model.name={n}"])) for n in (mine("MyFM"), "fm"))
    assert own["valid"] == fm["valid"]


@pytest.mark.parametrize(
    ("name", "epochs", "rate"), [("Plain", 20, 0.05), ("PlainRanker", 24, 0.15)]
)
def test_a_model_without_a_built_in_ancestor_gets_its_tasks(mine, name, epochs, rate):
    settings = load_settings({}, [f"model.name={mine(name)}"]).train
    assert (settings.epochs, settings.table_optimizer("embedding").lr) == (epochs, rate)
    assert describe_model(mine(name))[0]["training"]["train.epochs"] == epochs


def test_only_the_options_that_a_subclass_kept_are_inherited(mine):
    def options(name):
        return model_settings(load_settings("criteo", [f"model.name={mine(name)}"]).model)

    assert (options("Wider").dim, options("Wider").batch_norm) == (99, False)
    assert vars(options("Fewer")) == {"dim": 16}


def test_a_users_section_for_one_model_is_for_that_model_alone(mine):
    settings = load_settings("criteo", [f"model.name={mine('MyFM')}", "models.fm.train.epochs=99"])
    assert settings.train.epochs == 6


def test_an_unknown_task_is_named(mine):
    with pytest.raises(UserError, match=r"unknown task clicks\. Did you mean click"):
        load_settings({}, [f"model.name={mine('Misspelt')}"])
