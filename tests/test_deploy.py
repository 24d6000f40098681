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
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import jsonschema
import psutil
import pytest
import redis
import requests
import yaml

from lookonce import metrics
from lookonce.streams.connection import connect
from lookonce.streams.private_server import find_server
from lookonce_workers import cli
from tests import servers
from tests.clips import scene
from tests.commands import PROGRAM, Background
from tests.servers import camera_handler, file_handler, free_port, serving, wait_until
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


def queries():
    """The dashboard's as Grafana sends them, and the alerts' in a form that gives data whether they fire or not."""
    for target in (target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())):
        query = target["expr"].replace("$instance", ".+").replace("$__rate_interval", "1m")
        yield query, set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
    for rule in RULES:
        query = re.sub(r" (==|>) ", r" \1 bool ", rule["expr"]).replace("\nunless", "\nand")
        yield query, set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))


def test_queries_name_only_series_and_labels_that_we_serve():
    served = {f"lookonce_{each.name}": each for each in vars(metrics).values() if isinstance(each, metrics.Series)}
    for query, labels in queries():
        named = [served[re.sub("_(bucket|sum|count)$", "", name)] for name in re.findall(r"lookonce_\w+", query)]
        assert all(labels <= {"instance", *series.labels} for series in named), query


def test_every_query_finds_data_when_prometheus_scrapes_a_real_job(model, clip, redis_server, tmp_path):
    prometheus, port = program("prometheus"), free_port()
    with patch.object(servers, "scene", lambda _: scene()):
        still = camera_handler(10)
    handlers = camera_handler(10), still, file_handler(tmp_path)
    redis_server.client.xgroup_create("lookonce:{main}:events", "idle", mkstream=True)

    def has_data(query, labels=frozenset()):
        reply = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": query}, timeout=10)
        results = reply.json()["data"]["result"] if reply.status_code != 503 else ()
        return any(each["value"][1] != "NaN" and labels <= set(each["metric"]) for each in results)

    with ExitStack() as stack:
        gate, yard, dead = (stack.enter_context(serving(handler)) for handler in handlers)
        (tmp_path / "job.toml").write_text(f"""
            [redis]
            retain = "1s"
            retain_limit = "1s"
            [sources]
            yard = {{ url = "http://{yard}/", live = true, motion = true }}
            dead = {{ url = "http://{dead}/missing", live = true }}
            clip = {{ url = "{clip}" }}
            [sources.gate]
            url = "http://{gate}/"
            live = true
            zones.left = [[0, 0], [0.4, 0], [0.4, 1], [0, 1]]
            lines.middle = [[0.4, 1], [0.4, 0]]
        """)
        job = Background("run", "--config", tmp_path / "job.toml", "--model", model, "--redis", redis_server.url)
        stack.enter_context(job)
        config = load("prometheus/prometheus.yml")
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [urlsplit(job.address).netloc]}]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        options = f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data", "--log.level=warn"
        stack.enter_context(running(prometheus, *options, f"--web.listen-address=127.0.0.1:{port}"))

        wait_until(lambda: "lookonce_line_crossings_total{" in job.get("/metrics")[1])
        job.actors("Publisher")[0].kill()  # for a restart, and the frames that it drops
        wait_until(lambda: listens(port))
        variable = DASHBOARD["templating"]["list"][1]["query"]
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable).groups()
        for query, labels in (*queries(), (series, {label}), ('ALERTS{alertname="LookonceCameraDown"}', {"source"})):
            if "lookonce_gpu_" in query:
                assert not has_data(query)
            else:
                print(query)  # the last one shown is the one that failed
                wait_until(lambda query=query, labels=labels: has_data(query, labels), 30)
