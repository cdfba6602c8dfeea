"""What the chart renders."""

import re

import pytest

from deploy.chart import CHART, chart_file, container_of, refusal_to_render, render


def images(rendered):
    return {container_of(pod)["image"] for pod in rendered.pods}


@pytest.mark.parametrize("values", [{}, chart_file("values-prod.yaml")], ids=["default", "production"])
def test_rendering_twice_gives_the_same_output_and_no_secret(values):
    first = render(**values)

    assert first.text == render(**values).text
    assert "Secret" not in {each["kind"] for each in first.objects}


def test_without_a_secret_rendering_fails_with_instructions():
    refusal = refusal_to_render(existingSecret="")

    assert "kubectl create secret" in refusal
    assert set(re.findall(r"--from-literal=(\w+)", refusal)) == set(re.findall(r"key: (\w+)", render().text))


def test_images_are_official_and_pinned():
    rendered = render()

    assert "bitnami" not in rendered.text.lower()
    assert "dependencies" not in chart_file("Chart.yaml")
    assert {re.sub(r":\d+(\.\d+)+(-alpine)?$", "", image) for image in images(rendered)} == {
        "stallage",
        "redis",
        "postgres",
    }


def test_every_image_can_be_replaced():
    digest = "sha256:" + "a" * 64
    image = {"repository": "mirror.example.com/own", "tag": "9", "digest": digest}

    rendered = render(image=image, redis={"image": image}, postgresql={"image": image})

    assert images(rendered) == {f"mirror.example.com/own:9@{digest}"}


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"replicas": 3}, "replicas"),
        ({"service": {"port": 99999}}, "port"),
        ({"publicUrl": "https://example.com/hub"}, "publicUrl"),
        ({"ingress": {"enabled": True}}, "Set publicUrl"),
        ({"publicUrl": "https://example.com", "httpRoute": {"enabled": True}}, "parentRefs"),
        ({"settings": {"stripe_key": "sk_test"}}, "in the Secret as STALLAGE_STRIPE_KEY"),
        ({"settings": {"shutdown_delay_seconds": 600}}, "shutdownDelaySeconds"),
    ],
)
def test_wrong_values_are_refused_by_name(values, advice):
    assert advice in refusal_to_render(**values)


def test_the_autoscaler_alone_sets_the_number_of_replicas():
    assert render().find("Deployment")["spec"]["replicas"] == 2
    assert "replicas" not in render(autoscaling={"enabled": True}).find("Deployment")["spec"]


@pytest.mark.parametrize("change", [{"settings": {"fee_bps": 1}}, {"manifests": {"fx": {"price": "0.01"}}}])
def test_a_change_of_settings_restarts_the_hub_and_not_its_stores(change):
    before, after = render(), render(**change)

    assert before.pod()["metadata"] != after.pod()["metadata"]
    for store in ("redis", "postgresql"):
        assert before.pod("StatefulSet", store) == after.pod("StatefulSet", store)


def test_each_selector_finds_one_workload_and_only_the_hub_reaches_the_stores():
    rendered = render(serviceMonitor={"enabled": True, "labels": {"release": "prometheus"}})

    def selected(selector, candidates=rendered.pods):
        labels = [candidate["metadata"]["labels"] for candidate in candidates]
        return [each["app.kubernetes.io/component"] for each in labels if selector.items() <= each.items()]

    for component, workload in {None: "hub", "metrics": "hub", "redis": "redis", "postgresql": "postgresql"}.items():
        assert selected(rendered.find("Service", component)["spec"]["selector"]) == [workload]
    for store in ("redis", "postgresql"):
        policy = rendered.find("NetworkPolicy", store)["spec"]
        assert selected(policy["podSelector"]["matchLabels"]) == [store]
        peers = [peer["podSelector"]["matchLabels"] for rule in policy["ingress"] for peer in rule["from"]]
        assert [selected(peer) for peer in peers] == [["hub"]]
    assert selected(rendered.find("PodDisruptionBudget")["spec"]["selector"]["matchLabels"]) == ["hub"]
    monitor = rendered.find("ServiceMonitor", "metrics")
    services = [each for each in rendered.objects if each["kind"] == "Service"]
    assert selected(monitor["spec"]["selector"]["matchLabels"], services) == ["metrics"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


def test_the_schema_and_the_readme_know_every_value():
    values, readme = chart_file("values.yaml"), (CHART / "README.md").read_text()

    assert chart_file("values.schema.json")["properties"].keys() - {"global"} == values.keys()
    assert [name for name in values if not re.search(rf"`{name}[`.]", readme)] == []
