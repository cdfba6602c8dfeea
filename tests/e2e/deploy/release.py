"""Runs the chart's containers as local processes, with only their addresses and folders changed."""

import os
import re
import secrets
import subprocess
from urllib.parse import urlsplit

from deploy.balancer import Balancer
from deploy.chart import NAMESPACE, RELEASE, SECRET_NAME, Rendered, container_of
from harness.http import Client, Json
from harness.hub import Hub
from harness.launcher import Launcher
from harness.paths import BINARY
from harness.ports import LOOPBACK, reserve_port
from harness.process import Env, Process, run

SECRET_KEYS = ("STALLAGE_SECRET", "STALLAGE_ADMIN_KEY", "REDIS_PASSWORD", "POSTGRES_PASSWORD")


def expand(text: str, env: Env) -> str:
    """As a kubelet does: `$(NAME)` is replaced if it is known, and `$$` is one dollar sign."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: env.get(match[1], match[0]) if match[1] else "$", text)


def path_with_binary() -> dict[str, str]:
    return {"PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"}


class Release:
    def __init__(self, launcher: Launcher, rendered: Rendered, database_url: str, **more_secrets: str) -> None:
        self.rendered = rendered
        self.secret = {key: secrets.token_hex(32) for key in SECRET_KEYS} | more_secrets
        self._launcher = launcher
        self._redis_port = reserve_port()
        self._service = Balancer()
        launcher.callback(self._service.close)
        (service_port,) = rendered.find("Service")["spec"]["ports"]
        self._stand_ins = {
            f"http://{RELEASE}.{NAMESPACE}.svc:{service_port['port']}": self._service.url,
            f"{RELEASE}-redis:6379": f"{LOOPBACK}:{self._redis_port}",
            f"{RELEASE}-postgresql:5432/stallage": database_url.partition("@")[2],
        }

    def _local(self, text: str) -> str:
        for theirs, ours in self._stand_ins.items():
            text = text.replace(theirs, ours)
        return text

    def _data(self, kind: str, name: str) -> dict[str, str]:
        if kind.startswith("secret"):
            assert name == SECRET_NAME
            return self.secret
        return dict(self.rendered.find("ConfigMap", name.removeprefix(f"{RELEASE}-"))["data"])

    def _environment(self, container: Json) -> dict[str, str]:
        env: dict[str, str] = {}
        for source in container.get("envFrom", []):
            for kind, reference in source.items():
                env |= self._data(kind, reference["name"])
        for variable in container["env"]:
            if "value" in variable:
                env[variable["name"]] = expand(variable["value"], env)
            for kind, reference in variable.get("valueFrom", {}).items():
                env[variable["name"]] = self._data(kind, reference["name"])[reference["key"]]
        return {name: self._local(value) for name, value in env.items()}

    def _mount_config_maps(self, pod: Json) -> None:
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in container_of(pod)["volumeMounts"]:
            if source := volumes[mount["name"]].get("configMap"):
                folder = self._launcher.folder(mount["name"])
                self._stand_ins[mount["mountPath"]] = str(folder)
                for name, text in self._data("configMap", source["name"]).items():
                    (folder / name).write_text(text)

    def start_redis(self) -> Process:
        container, folder = container_of(self.rendered.pod("StatefulSet", "redis")), self._launcher.folder("redis")
        env, (data,) = self._environment(container), container["volumeMounts"]
        command = [expand(word, env).replace(data["mountPath"], str(folder)) for word in container["args"]]
        address = ["--bind", LOOPBACK, "--port", str(self._redis_port)]
        redis = self._launcher.own(Process([*command, *address], folder / "redis.log", env))
        redis.spawn()
        _, *probe = container["readinessProbe"]["exec"]["command"]
        redis.wait_until(lambda: self.redis_cli(*probe, env=env).returncode == 0)
        return redis

    def redis_cli(self, *words: str, env: Env) -> subprocess.CompletedProcess[str]:
        return run(["redis-cli", "-h", LOOPBACK, "-p", str(self._redis_port), *words], env)

    def start_hub(self) -> Hub:
        pod = self.rendered.pod()
        self._mount_config_maps(pod)
        container = container_of(pod)
        env = self._environment(container)
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        assert env.pop("STALLAGE_LISTEN") == f"0.0.0.0:{ports['http']}"
        assert env["STALLAGE_METRICS_LISTEN"] == f"0.0.0.0:{ports['metrics']}"
        env["STALLAGE_METRICS_LISTEN"] = f"{LOOPBACK}:{reserve_port()}"
        hub = self._launcher.unstarted_hub(env, *container["args"])
        hub.start()
        self._service.replica_ports.append(hub.port)
        return hub

    def probe(self, hub: Hub, name: str) -> int:
        """The status that the kubelet would see."""
        request = container_of(self.rendered.pod())[f"{name}Probe"]["httpGet"]
        assert request["port"] == "http"
        return hub.get(request["path"]).status

    def helm_test(self) -> subprocess.CompletedProcess[str]:
        container = container_of(self.rendered.pod("Pod", "test"))
        env = self._environment(container)
        assert {urlsplit(env[name]).hostname for name in ("STALLAGE_URL", "UPSTREAM_URL")} == {LOOPBACK}
        return run([expand(word, env) for word in container["command"]], env | path_with_binary())


def metrics_listener(hub: Hub) -> Client:
    return Client(f"http://{hub.env['STALLAGE_METRICS_LISTEN']}")
