"""The files in config/, the Compose file and the Dockerfile. No container is built or started."""

import json
import re
import tomllib

import pytest

from deploy.chart import BIN, chart_file, render
from deploy.release import SECRET_KEYS
from harness.accounts import Admin
from harness.cli import Cli
from harness.hub import base_settings
from harness.paths import ROOT
from harness.ports import LOOPBACK, reserve_port
from harness.process import output_of, run

CONFIG = ROOT / "config"


def test_a_hub_starts_on_the_embedded_example(launcher):
    hub = launcher.unstarted_hub({}, "serve", "--config", str(CONFIG / "embedded.toml"))
    del hub.env["STALLAGE_DATA_DIR"]

    hub.start()

    admin_key = (hub.log_path.parent / "stallage-data/admin-key").read_text().strip()
    Admin(hub.url, admin_key).assert_books_balance()


def test_two_replicas_start_on_the_replicas_example(launcher, postgres):
    shared = base_settings() | {
        "STALLAGE_CONFIG": str(CONFIG / "replicas.toml"),
        "STALLAGE_REDIS_URL": launcher.redis().url,
        "STALLAGE_DATABASE_URL": postgres().create_database(),
    }

    first, second = (launcher.hub(**shared, STALLAGE_METRICS_LISTEN=f"{LOOPBACK}:{reserve_port()}") for _ in range(2))

    assert first.admin.account("1.00").via(second).funds().balance == 1
    assert second.admin.get("/v1/hub").ok()["url"] == "https://hub.example.com"


@pytest.mark.parametrize("name", ["embedded.toml", "replicas.toml"])
def test_the_commented_lines_of_an_example_are_settings_too(name):
    uncommented = re.sub(r"^# (\w+ = )", r"\1", (CONFIG / name).read_text(), flags=re.MULTILINE)

    assert tomllib.loads(uncommented).keys() <= {setting["name"] for setting in Cli().json("settings")["items"]}


def test_the_compose_file_is_valid_and_agrees_with_the_chart():
    command = [BIN / "docker-compose", "--env-file", "/dev/null", "--file", ROOT / "compose.yaml", "config"]
    services = json.loads(output_of([*command, "--format", "json"], dict.fromkeys(SECRET_KEYS, "set")))["services"]
    minutes, seconds = map(int, re.findall(r"\d+", services["hub"]["stop_grace_period"]))

    assert minutes * 60 + seconds == render(shutdownDelaySeconds=0).pod()["spec"]["terminationGracePeriodSeconds"]
    for store in ("redis", "postgresql"):
        assert services[store]["image"] == "{repository}:{tag}".format(**chart_file("values.yaml")[store]["image"])
    assert "put it in .env" in run(command).stderr


def test_the_image_matches_the_crate_and_the_chart():
    dockerfile = (ROOT / "Dockerfile").read_text()
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]

    assert f"FROM rust:{package['rust-version']}" in dockerfile
    assert "USER {runAsUser}:{runAsGroup}".format(**chart_file("values.yaml")["podSecurityContext"]) in dockerfile
    assert chart_file("Chart.yaml")["appVersion"] == package["version"]


def test_the_images_context_holds_every_file_that_the_binary_embeds():
    kept = set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    needed = {name for name in ("askama.toml", "build.rs", "templates") if (ROOT / name).exists()}
    for source in (ROOT / "src").rglob("*.rs"):
        for path in re.findall(r'include_(?:str|bytes)!\((?:concat!\()?"(.*?)"', source.read_text()):
            needed.add((source.parent / path).resolve().relative_to(ROOT).parts[0])

    assert {"src", "providers"} <= needed <= kept
