"""The chart on a real API server, in namespaces that enforce Pod Security `restricted`."""

from collections import Counter

import pytest

from deploy.chart import CHART, RELEASE, chart_file, container_of, render, values_text
from deploy.cluster import Cluster
from harness.launcher import Launcher
from harness.waiting import wait_for


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    with Launcher(tmp_path_factory.mktemp("kubernetes"), postgres) as launcher:
        yield Cluster(launcher)


def install(cluster, namespace, **values):
    """Also upgrades."""
    options = ["--install", "--namespace", namespace, "--values", "-"]
    cluster.helm("upgrade", RELEASE, str(CHART), *options, stdin=values_text(values))


def wait_for_pods(cluster, namespace, **images):
    """Helm reports success even if no Pod is admitted, so this counts them, by the name of their image."""

    def admitted():
        return Counter(container_of(pod)["image"].partition(":")[0] for pod in cluster.items(namespace, "pods"))

    wait_for(lambda: admitted() >= Counter(images), f"the Pods {images}")


def settings_of(cluster, namespace):
    (settings,) = cluster.items(namespace, "configmaps")
    return settings["data"]


def test_the_chart_installs_upgrades_rolls_back_and_uninstalls(cluster):
    namespace = cluster.restricted_namespace("lifecycle")

    install(cluster, namespace)
    wait_for_pods(cluster, namespace, stallage=2, redis=1, postgres=1)
    first_settings = settings_of(cluster, namespace)

    install(cluster, namespace, image={"repository": "newer"}, settings={"fee_bps": 250})
    wait_for_pods(cluster, namespace, stallage=2, newer=1)
    assert settings_of(cluster, namespace)["STALLAGE_FEE_BPS"] == "250"

    cluster.helm("rollback", RELEASE, "--namespace", namespace)
    assert settings_of(cluster, namespace) == first_settings
    (deployment,) = cluster.items(namespace, "deployments")
    assert container_of(deployment["spec"]["template"])["image"].startswith("stallage:")

    cluster.helm("uninstall", RELEASE, "--namespace", namespace)
    assert cluster.items(namespace, "deployments,statefulsets,services") == []
    assert len(cluster.items(namespace, "persistentvolumeclaims")) == 2


def test_the_production_example_installs_with_every_option_on(cluster):
    namespace, values = cluster.restricted_namespace("production"), chart_file("values-prod.yaml")
    cluster.define_kind("monitoring.coreos.com", "ServiceMonitor")
    cluster.define_kind("monitoring.coreos.com", "PrometheusRule")
    cluster.define_kind("gateway.networking.k8s.io", "HTTPRoute")
    values["networkPolicy"]["egress"] = [{"ports": [{"port": 443}]}]
    values |= {
        "image": {"repository": "own"},
        "httpRoute": {"enabled": True, "parentRefs": [{"name": "gateway"}]},
        "manifests": {"fx": {"price": "0.01"}},
        "podLabels": {"team": "payments"},
        "podAnnotations": {"note": "1"},
        "nodeSelector": {"pool": "hubs"},
        "tolerations": [{"key": "hubs", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "registry"}],
        "extraEnv": [{"name": "TZ", "value": "UTC"}],
    }

    install(cluster, namespace, **values)

    wait_for_pods(cluster, namespace, own=1)
    kinds = "ingresses,httproutes,hpa,pdb,networkpolicies,servicemonitors,prometheusrules"
    assert len(cluster.items(namespace, f"{kinds},statefulsets")) == len(kinds.split(","))


def test_the_test_pod_is_admitted_and_a_lax_one_is_not(cluster):
    pod = render().find("Pod", "test")
    namespace = cluster.restricted_namespace(pod["metadata"]["namespace"])
    wait_for(lambda: cluster.items(namespace, "serviceaccounts"), "the namespace's service account")

    cluster.create(pod, "--dry-run=server")

    del container_of(pod)["securityContext"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        cluster.create(pod, "--dry-run=server")
