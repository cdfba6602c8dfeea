"""A real Kubernetes control plane on loopback. It has no node, so Pods are admitted and stay Pending."""

import json
import secrets

from deploy.chart import BIN
from harness.http import Json
from harness.launcher import Launcher
from harness.ports import LOOPBACK, reserve_port
from harness.process import Process, output_of, run
from harness.waiting import wait_for


class Cluster:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._folder = launcher.folder("cluster")
        homes = {name: str(self._folder / "cache") for name in ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME")}
        self.env = {"KUBECONFIG": str(self._folder / "kubeconfig"), **homes}
        self._start_api_server(self._start_etcd())
        self._start(
            "kube-controller-manager",
            kubeconfig=self.env["KUBECONFIG"],
            secure_port=0,
            leader_elect="false",
            controllers="deployment,replicaset,statefulset,serviceaccount",
        )

    def _start(self, program: str, **flags: object) -> Process:
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        process = self._launcher.own(Process([BIN / program, *arguments], self._folder / f"{program}.log"))
        process.spawn()
        return process

    def _start_etcd(self) -> str:
        clients, peers = (f"http://{LOOPBACK}:{reserve_port()}" for _ in range(2))
        etcd = self._start(
            "etcd",
            data_dir="etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        etcd.wait_until(lambda: "ready to serve client requests" in etcd.log)
        return clients

    def _start_api_server(self, etcd_url: str) -> None:
        port, token = reserve_port(), secrets.token_hex(16)
        url = f"https://{LOOPBACK}:{port}"
        output_of(["openssl", "genrsa", "-out", self._folder / "accounts.key", "2048"])
        (self._folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "certs/apiserver.crt"}}],
            "users": [{"name": "admin", "user": {"token": token}}],
        }
        (self._folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        server = self._start(
            "kube-apiserver",
            etcd_servers=etcd_url,
            bind_address=LOOPBACK,
            advertise_address=LOOPBACK,
            secure_port=port,
            permit_address_sharing="true",
            endpoint_reconciler_type="none",
            cert_dir="certs",
            service_cluster_ip_range="127.77.0.0/24",
            service_account_issuer=url,
            service_account_key_file="accounts.key",
            service_account_signing_key_file="accounts.key",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
        )
        server.wait_until(lambda: run([BIN / "kubectl", "get", "--raw", "/readyz"], self.env).returncode == 0)

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return output_of([BIN / "kubectl", *arguments], self.env, stdin)

    def helm(self, *arguments: str, stdin: str = "") -> str:
        return output_of([BIN / "helm", *arguments], self.env, stdin)

    def create(self, manifest: Json, *options: str) -> None:
        self.kubectl("create", "--filename", "-", *options, stdin=json.dumps(manifest))

    def items(self, namespace: str, kinds: str) -> list[Json]:
        return list(json.loads(self.kubectl("get", kinds, "--namespace", namespace, "--output", "json"))["items"])

    def restricted_namespace(self, name: str) -> str:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        return name

    def define_kind(self, group: str, kind: str) -> None:
        """Stands in for another project's CRD, and so accepts any fields."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        metadata = {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        self.create({**definition, "metadata": metadata, "spec": spec})
        wait_for(lambda: run([BIN / "kubectl", "get", plural], self.env).returncode == 0, f"{kind} to be served")
