import pytest

from crossfield.jobs.prepare import prepare
from crossfield.jobs.training.job import check_against_data
from crossfield.jobs.tune.job import tune
from crossfield.jobs.tune.space import default_space, starting_point, with_values
from crossfield.models.registry import MODELS
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.model import model_class
from crossfield.pipeline.errors import UserError
from tests.models.support import SEQUENCE_MODELS
from tests.sequence.logs import log_settings
from tests.support import small_config, small_settings
from tests.targets.test_targets import config as several_labels
from tests.user_item.logs import settings_for, tastes


@pytest.mark.parametrize("model", MODELS)
def test_every_model_has_a_valid_space_that_holds_its_config(tmp_path_factory, model):
    task = model_class(model).task
    folder = tmp_path_factory.getbasetemp() / f"space-{task}"
    folder.mkdir(exist_ok=True)
    if model_class(model).several_targets:
        settings = load_settings(several_labels(folder), [f"model.name={model}"])
    elif model in SEQUENCE_MODELS:
        settings = log_settings(tmp_path_factory.mktemp(model), f"model.name={model}")
    elif task == "click":
        settings = small_settings(folder, f"model.name={model}")
    else:
        preset = "movielens-ranking" if task == "ranking" else "movielens-ratings"
        settings = settings_for(folder, preset, tastes(), f"model.name={model}")
    dataset = prepare(settings).dataset
    space = default_space(settings, dataset, overrides=["model.dropout=0.1"])
    assert len(space) >= 2 and "model.dropout" not in space
    assert starting_point(space, settings)
    for end, bound in ((0, "low"), (-1, "high")):
        corner = {k: v[end] if isinstance(v, list) else getattr(v, bound) for k, v in space.items()}
        check_against_data(with_values(settings, corner), dataset)


@pytest.mark.parametrize("override", ["model.dim=4", "model={dim: 4}", "models.fm.model.dim=4"])
def test_an_override_stays_fixed_however_it_is_spelt(tmp_path_factory, override):
    folder = tmp_path_factory.getbasetemp() / "space-click"
    settings = small_settings(folder, "model.name=fm")
    dataset = prepare(settings).dataset
    assert "model.dim" in default_space(settings, dataset, ["models.dcn.model.dim=4"])
    assert "model.dim" not in default_space(settings, dataset, [override])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.dimm: [4, 8]", "Did you mean model.dim"),
        ("model.dim: {low: 4, high: 32}", "model.dim.*integer"),
        ("model.dropout: {low: 0, high: 0.5, log: true}", "above 0 on a log scale"),
        ("train.tables.embeding.lr: [0.1]", "Did you mean embedding"),
        ("data.min_count: [1, 2]", "cannot search data.min_count"),
        ("train.loss: [logistic, squared]", "scored by different metrics"),
        ("model.dim: 8", "needs a list"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(tmp_path, line, message):
    (tmp_path / "space.yaml").write_text(line)
    with pytest.raises(UserError, match=message):
        tune(small_config(tmp_path), space_file=str(tmp_path / "space.yaml"))
    assert not (tmp_path / "tuning").exists()
