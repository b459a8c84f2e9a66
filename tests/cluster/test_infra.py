import json

import kubernetes_validate
import pytest
import typer
import yaml

from crossfield.jobs.cli import build_app
from crossfield.jobs.server.connections import LONGEST_STOP
from crossfield.pipeline.config.load import load_settings
from tests.docs.pages import ROOT


def manifests(name):
    return list(yaml.safe_load_all((ROOT / "infra" / "kubernetes" / f"{name}.yaml").read_text()))


def validate(manifest):
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_manifests_and_ray_pods_fit_their_schemas():
    spec = manifests("raycluster")[0]["spec"]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]}
        for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])
    ]
    for manifest in (*manifests("mlflow"), *manifests("serve"), *pods):
        validate(manifest)
        assert manifest["kind"] not in ("Secret", "Ingress")
        assert manifest["spec"].get("type", "ClusterIP") == "ClusterIP"
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(pods[0] | {"spec": {"containerz": []}})


def test_the_head_states_the_groups_that_can_be_added():
    spec = manifests("raycluster")[0]["spec"]
    head = spec["headGroupSpec"]["template"]["spec"]["containers"][0]
    stated = json.loads({v["name"]: v["value"] for v in head["env"]}["CROSSFIELD_NODE_GROUPS"])
    for group, told in zip(spec["workerGroupSpecs"], stated, strict=True):
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        assert told["most"] == group["maxReplicas"]
        assert told["cpus"] == int(limits["cpu"])
        assert told.get("gpus", 0) == int(limits.get("nvidia.com/gpu", 0))


def test_the_ray_job_has_valid_settings():
    _, _, config, *overrides = manifests("rayjob")[0]["spec"]["entrypoint"].split()
    assert load_settings(config, overrides).train.workers == 8


def test_the_servers_pod_has_valid_options_and_time_to_stop():
    pod = manifests("serve")[0]["spec"]["template"]["spec"]
    [container], dockerfile = pod["containers"], (ROOT / "infra" / "Dockerfile").read_text()
    _, name, *fixed = json.loads(dockerfile.partition("ENTRYPOINT")[2].splitlines()[0])
    command = typer.main.get_command(build_app([name])).commands[name]
    options = command.make_context(name, fixed + container["args"]).params
    assert (options["host"], options["port"]) == ("0.0.0.0", container["ports"][0]["containerPort"])
    assert options["replicas"] == int(container["resources"]["requests"]["cpu"])
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause + LONGEST_STOP


def test_the_images_follow_the_python_version_the_lock_and_the_layout():
    dockerfile = (ROOT / "infra" / "Dockerfile").read_text()
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-" in dockerfile
    assert "UV_CONSTRAINT=/source/requirements.lock" in dockerfile and "==" not in dockerfile
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in dockerfile.partition("AS cuda")[2]
    rules = (ROOT / "infra" / "Dockerfile.dockerignore").read_text().split()
    copied = {ROOT / rule[1:] for rule in rules if rule.startswith("!")}
    linked = {path.resolve() for path in (ROOT / "crossfield").iterdir() if path.is_symlink()}
    assert linked | {ROOT / "crossfield", ROOT / "requirements.lock"} <= copied
    assert all(path.exists() for path in copied)


def test_the_cluster_states_the_locked_ray():
    version = manifests("raycluster")[0]["spec"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / "requirements.lock").read_text().split()
