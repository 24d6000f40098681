"""What deploy/ holds, checked as far as it can be without Docker, Kubernetes or Grafana."""

import configparser
import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import jsonschema
import psutil
import pytest
import redis
import requests
import yaml

from lookonce.streams.connection import connect
from lookonce.streams.private_server import find_server
from lookonce_workers import cli
from tests.commands import PROGRAM
from tests.servers import free_port, wait_until
from tests.streaming import listens, running

DEPLOY = Path(__file__).parents[1] / "deploy"
UNIT = DEPLOY / "systemd" / "lookonce.service"
PASSWORD = "hunter2 \"'\\$x`@/#?%41"
SECRETS = dict.fromkeys(["REDIS_PASSWORD", "GRAFANA_PASSWORD", "VIEW_TOKEN"], "long-enough-secret")


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


COMPOSE = load("compose/compose.yaml")["services"]
RULES = load("prometheus/alerts.yml")["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/lookonce.json").read_text())
MANIFESTS = {
    (each["kind"], each["metadata"]["name"]): each
    for path in DEPLOY.glob("kubernetes/*.yaml")
    for each in yaml.safe_load_all(path.read_text())
}
REDIS_POD = MANIFESTS["StatefulSet", "redis"]["spec"]["template"]


def program(name):
    return shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts")) or pytest.skip(f"needs {name}")


def output_of(*command, status=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def strict(schema):
    """Kubernetes refuses a field that its schema doesn't name; JSON Schema has to be told to."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    for inner in (*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            strict(inner)
    return schema


def test_the_manifests_fit_kuberays_schema(shared_data):
    with gzip.open(shared_data / "kuberay" / "ray.io_rayjobs.yaml.gz") as file:
        versions = yaml.load(file, yaml.CSafeLoader)["spec"]["versions"]
    (job,) = (strict(each["schema"]["openAPIV3Schema"]) for each in versions if each["name"] == "v1")

    def check(value, *path):
        schema = job
        for key in path:
            schema = schema["properties"][key]
        jsonschema.Draft4Validator(schema).validate(value)

    check(MANIFESTS["RayJob", "batch"])
    check(MANIFESTS["RayJob", "cameras"])
    # It embeds Kubernetes's own schemas for these.
    cluster = "spec", "rayClusterSpec"
    check(REDIS_POD, *cluster, "headGroupSpec", "template")
    check(MANIFESTS["Service", "redis"], *cluster, "headGroupSpec", "headService")
    check(MANIFESTS["NetworkPolicy", "lookonce"]["spec"]["ingress"], *cluster, "networkPolicy", "head", "ingressRules")
    with pytest.raises(jsonschema.ValidationError, match="imag"):
        check({"spec": {"containers": [{"name": "a", "imag": "b"}]}}, *cluster, "headGroupSpec", "template")


def settings_of(arguments, variables):
    """What `lookonce run` makes of a command line and its variables."""
    known = {option.envvar for option in cli.run.params}
    assert {name for name in variables if name.startswith("LOOKONCE_")} <= known
    assert arguments[0] == "run"
    with patch.dict(os.environ, {"GATE_PASSWORD": PASSWORD} | variables, clear=True):
        return cli.options.to_config(cli.run.make_context("run", arguments[1:]).params)


@pytest.mark.parametrize("name", ["batch", "cameras"])
def test_a_rayjob_is_authenticated_resumable_and_off_spot_nodes_and_its_command_parses(name, tmp_path):
    job = MANIFESTS["RayJob", name]["spec"]
    cluster = job["rayClusterSpec"]
    pod = cluster["headGroupSpec"]["template"]["spec"]
    (head,), (workers,) = pod["containers"], cluster["workerGroupSpecs"]
    for file, text in MANIFESTS["ConfigMap", "cameras"]["data"].items():
        (tmp_path / file).write_text(text)
    entrypoint = job["entrypoint"]
    for mount in head.get("volumeMounts", ()):
        assert "subPath" not in mount
        entrypoint = entrypoint.replace(mount["mountPath"], str(tmp_path))
    variables = {}
    for each in head["env"]:  # Kubernetes fills in $(NAME) from those before it
        variables[each["name"]] = re.sub(r"\$\((\w+)\)", lambda use: variables[use[1]], each.get("value", "secret"))
    config = settings_of(shlex.split(entrypoint)[1:], variables)

    (port,) = MANIFESTS["Service", "redis"]["spec"]["ports"]
    assert config.redis.url == f"redis://:secret@redis:{port['port']}"
    assert (config.ray.address, config.model.device, config.metrics.host) == ("auto", "cuda", "0.0.0.0")
    assert {"name": "lookonce", "containerPort": config.metrics.port} in head["ports"]
    assert (cluster["authOptions"], cluster["rayVersion"]) == ({"mode": "token"}, version("ray"))
    assert job["backoffLimit"] > 0
    assert pod["affinity"] == REDIS_POD["spec"]["affinity"]
    if name == "batch":
        assert config.job
        assert config.output.startswith("s3://")
        assert (workers["minReplicas"], workers["maxReplicas"]) == (0, config.ray.max_devices)
    else:
        assert list(config.sources) == ["gate"]


def test_the_compose_files_settings_parse():
    service = COMPOSE["lookonce"]
    variables = service["environment"] | load("compose/cuda.yaml")["services"]["lookonce"]["environment"]
    source, target, _ = service["volumes"][0].split(":")
    variables = {
        name: PASSWORD if value.startswith("${") else value.replace(target, str(DEPLOY / "compose" / source))
        for name, value in variables.items()
    }
    config = settings_of(service["command"], variables)
    assert redis.connection.parse_url(config.redis.url) == {"host": "redis", "port": 6379, "password": PASSWORD}
    assert (config.metrics.view_token, list(config.sources)) == (PASSWORD, ["gate"])
    (scraped,) = load("prometheus/prometheus.yml")["scrape_configs"]
    assert scraped["static_configs"] == [{"targets": [f"lookonce:{config.metrics.port}"]}]


def composed(status=0, **variables):
    command = program("docker-compose"), "--env-file", os.devnull, "-f", "compose.yaml", "-f", "cuda.yaml", "config"
    return output_of(*command, status=status, cwd=DEPLOY / "compose", env=variables)


def test_compose_needs_every_password_and_publishes_on_loopback_alone():
    for name in SECRETS:
        assert name in composed(status=1, **SECRETS | {name: ""})
    assert "set it in .env" in composed(status=1)
    services = yaml.safe_load(composed(**SECRETS))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert "ports" not in services["prometheus"]
    for service in services.values():
        assert "secret" not in str([service.get("command"), service.get("healthcheck")])
        assert all(Path(each["source"]).is_dir() for each in service["volumes"] if each["type"] == "bind")


@pytest.mark.parametrize("platform", ["compose", "kubernetes"])
def test_redis_takes_any_password_but_none_and_keeps_what_it_is_given(platform, tmp_path):
    if platform == "compose":
        command = yaml.safe_load(composed(**SECRETS))["services"]["redis"]["command"]
    else:
        command = REDIS_POD["spec"]["containers"][0]["command"]
    *shell, script = command
    port = free_port()
    here = f"{find_server()} - --bind 127.0.0.1 --port {port} --dir {tmp_path} "
    script = script.replace("$$", "$").replace("redis-server - ", here)
    assert "REDISCLI_AUTH" in output_of(*shell, script, status=2, env=os.environ | {"REDISCLI_AUTH": ""})
    with patch.dict(os.environ, REDISCLI_AUTH=PASSWORD), running(*shell, script) as server:
        wait_until(lambda: listens(port))
        with pytest.raises(redis.AuthenticationError), redis.Redis("127.0.0.1", port, retry=None) as stranger:
            stranger.ping()
        with connect(f"redis://:{requests.utils.quote(PASSWORD, safe='')}@127.0.0.1:{port}") as connected:
            settings = connected.client.config_get("*")
        assert (settings["appendonly"], settings["maxmemory-policy"]) == ("yes", "noeviction")
        assert int(settings["maxmemory"]) > 0
        assert "hunter2" not in str(psutil.Process(server.pid).cmdline())


def test_the_units_command_parses(tmp_path):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT)
    (tmp_path / "cameras.toml").write_text(MANIFESTS["ConfigMap", "cameras"]["data"]["cameras.toml"])
    config = settings_of(shlex.split(unit["Service"]["ExecStart"].replace("/etc/lookonce", str(tmp_path)))[1:], {})
    assert (list(config.sources), config.metrics.host) == (["gate"], "127.0.0.1")


def test_systemd_accepts_the_unit_and_rates_it_as_confined(tmp_path):
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace("/opt/lookonce/bin/lookonce", PROGRAM))
    assert UNIT.name not in output_of(program("systemd-analyze"), "verify", copy)  # an unknown key only warns
    output_of(program("systemd-analyze"), "security", "--offline=true", "--threshold=25", copy)


def test_promtool_accepts_the_config_and_sees_each_alert_fire_and_keep_quiet():
    output_of(program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml")
    output_of(program("promtool"), "test", "rules", DEPLOY / "prometheus/alerts_test.yml")
    cases = [case for test in load("prometheus/alerts_test.yml")["tests"] for case in test["alert_rule_test"]]
    assert {(case["alertname"], "exp_alerts" in case) for case in cases} == {
        (rule["alert"], fires) for rule in RULES for fires in (True, False)
    }
