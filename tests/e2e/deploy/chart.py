"""Renders the chart offline."""

import json
from dataclasses import dataclass

import yaml

from harness.http import Json
from harness.paths import ROOT, TOOLS
from harness.process import output_of, run

BIN = TOOLS / "deploy/bin"
CHART = ROOT / "helm/stallage"
RELEASE = "stallage"
NAMESPACE = "market"
SECRET_NAME = "keys"

_TEMPLATE = [str(BIN / "helm"), "template", RELEASE, str(CHART), "--namespace", NAMESPACE, "--values", "-"]


def chart_file(name: str) -> Json:
    return yaml.safe_load((CHART / name).read_text())


def values_text(values: Json) -> str:
    return json.dumps({"existingSecret": SECRET_NAME, **values})


@dataclass(frozen=True)
class Rendered:
    text: str

    @property
    def objects(self) -> list[Json]:
        return [found for found in yaml.load_all(self.text, yaml.CSafeLoader) if found]

    def find(self, kind: str, component: str | None = None) -> Json:
        """Everything but the hub's own objects is named after its component."""
        name = f"{RELEASE}-{component}" if component else RELEASE
        (found,) = (each for each in self.objects if (each["kind"], each["metadata"]["name"]) == (kind, name))
        return found

    def pod(self, kind: str = "Deployment", component: str | None = None) -> Json:
        return pod_of(self.find(kind, component))

    @property
    def pods(self) -> list[Json]:
        return [pod_of(each) for each in self.objects if each["kind"] in ("Deployment", "StatefulSet", "Pod")]


def pod_of(workload: Json) -> Json:
    return workload["spec"].get("template", workload)


def container_of(pod: Json) -> Json:
    (container,) = pod["spec"]["containers"]
    return container


def render(**values: Json) -> Rendered:
    return Rendered(output_of(_TEMPLATE, stdin=values_text(values)))


def refusal_to_render(**values: Json) -> str:
    finished = run(_TEMPLATE, stdin=values_text(values))
    assert finished.returncode != 0, finished.stdout
    return finished.stderr
