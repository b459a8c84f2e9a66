import pytest

from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.secrets import redact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ann:pw@host:5000/mlflow", "https://host:5000/mlflow"),
        ("https://token@host", "https://host"),
        ("postgresql+psycopg://ann:p@s/s?#@db:5432/runs", "postgresql+psycopg://db:5432/runs"),
        (
            "postgresql://db/runs?password=pw&sslmode=require",
            "postgresql://db/runs?sslmode=require",
        ),
        (
            "Cannot reach http://a:b@host, so mail a@b.org",
            "Cannot reach http://host, so mail a@b.org",
        ),
        ("sqlite:////home/ann@work/mlflow.db", None),
        ("http://host:5000/team@work", None),
        ("s3://bucket/ann@work/key=1", None),
    ],
)
def test_redact(text, expected):
    assert redact(text) == (expected or text)


def test_settings_keep_credentials_in_memory_only():
    settings = load_settings("criteo", ["tracking.uri=https://ann:hunter2@host"])
    assert settings.tracking.chosen_uri == "https://ann:hunter2@host"
    assert "hunter2" not in f"{settings!r} {settings.model_dump_json()} {settings.model_dump()}"


def test_which_stores_are_shared(monkeypatch):
    def is_shared(*overrides):
        return load_settings("criteo", overrides).tracking.is_shared

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert not is_shared() and not is_shared("tracking.uri=sqlite:///runs.db")
    assert is_shared("tracking.uri=http://host") and is_shared("tracking.enabled=false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://host")
    assert is_shared()


def test_a_uri_without_a_scheme_is_refused_without_being_echoed():
    with pytest.raises(UserError, match="as in http://host:5000") as caught:
        load_settings("criteo", ["tracking.uri=ann:hunter2@host:5000"])
    assert "hunter2" not in str(caught.value)
