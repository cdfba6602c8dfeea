"""The alerts, the dashboard and the runbook, against the metrics that the hub has."""

import json
import re
from pathlib import Path

import pytest
import yaml

from deploy.chart import BIN, CHART, NAMESPACE, chart_file, render
from harness.paths import ROOT
from harness.process import output_of

PROMTOOL = BIN / "promtool"
CASES = Path(__file__).with_name("alert_cases.yaml")
RUNBOOK = ROOT / "docs/operations/runbook.md"
ALERTS = {rule["alert"]: rule for group in chart_file("files/alerts.yaml")["groups"] for rule in group["rules"]}
QUERIES = [target["expr"] for panel in chart_file("files/dashboard.json")["panels"] for target in panel["targets"]]


@pytest.fixture
def metrics_text(embedded_hub):
    return embedded_hub.admin.get("/metrics").text


def metric_names(text):
    return set(re.findall(r"\b(?:stallage|process)_[a-z_]+", text))


def test_each_alert_fires_when_it_should_and_only_then():
    output_of([PROMTOOL, "test", "rules", CASES])

    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["promql_expr_test"]]
    firing = [sample["labels"] for check in checks for sample in check["exp_samples"]]
    assert set(re.findall(r"Stallage\w+", " ".join(firing))) == ALERTS.keys()


def test_the_rendered_alerts_are_valid_and_watch_only_their_release(tmp_path):
    rendered = render(prometheusRule={"enabled": True})
    rules, job = rendered.find("PrometheusRule", "alerts")["spec"], rendered.find("Service", "metrics")["metadata"]
    (tmp_path / "rules.json").write_text(json.dumps(rules))

    assert f"{len(ALERTS)} rules found" in output_of([PROMTOOL, "check", "rules", tmp_path / "rules.json"])
    for rule in rules["groups"][0]["rules"]:
        selectors = re.findall(r"\b(?:up|stallage_\w+)\b(\{.*?\})?", rule["expr"])
        assert selectors
        assert all(each.startswith(f'{{namespace="{NAMESPACE}", job="{job["name"]}"') for each in selectors)


@pytest.mark.parametrize(
    ("bundled", "named", "disk"),
    [("20Gi", "", "20 * 2^30"), ("1.5Ti", "", "1.5 * 2^40"), ("20Gi", "300G", "300 * 1e9")],
)
def test_the_alert_on_the_databases_growth_knows_the_size_of_its_disk(bundled, named, disk):
    rendered = render(
        prometheusRule={"enabled": True, "databaseSize": named}, postgresql={"storage": {"size": bundled}}
    )
    rules = rendered.find("PrometheusRule", "alerts")["spec"]["groups"][0]["rules"]

    assert {rule["alert"]: rule["expr"] for rule in rules}["StallageDatabaseFilling"].endswith(f"> 0.8 * {disk}")


def test_the_dashboard_is_shipped_whole_and_its_queries_parse(tmp_path):
    shipped = render(dashboard={"enabled": True}).find("ConfigMap", "dashboard")["data"]["stallage.json"]
    rules = [{"record": f"query{at}", "expr": re.sub(r"\$__\w+", "5m", query)} for at, query in enumerate(QUERIES)]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))

    assert shipped == (CHART / "files/dashboard.json").read_text()
    assert f"{len(QUERIES)} rules found" in output_of([PROMTOOL, "check", "rules", tmp_path / "rules.json"])


def test_every_metric_and_outcome_that_an_alert_or_the_dashboard_names_exists(metrics_text):
    queries = " ".join([*QUERIES, *(rule["expr"] for rule in ALERTS.values())])
    named_outcomes = set("|".join(re.findall(r'outcome[=!]~"(.*?)"', queries)).split("|"))

    assert metric_names(queries) <= metric_names(metrics_text)
    assert named_outcomes <= set(re.findall(r'outcome="(\w+)"', metrics_text))


def test_promtool_accepts_the_metrics(metrics_text):
    assert output_of([PROMTOOL, "check", "metrics"], stdin=metrics_text) == ""


def test_the_runbook_has_an_entry_for_each_alert():
    assert set(re.findall(r"^### (Stallage\w+)$", RUNBOOK.read_text(), re.MULTILINE)) == ALERTS.keys()


def test_the_runbook_lists_the_metrics_that_the_hub_has(metrics_text):
    assert metric_names(RUNBOOK.read_text()) == set(re.findall(r"# TYPE (stallage_\w+)", metrics_text))
