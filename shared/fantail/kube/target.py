"""Choosing the cluster, user and namespace, as kubectl does: from a kubeconfig's context, else from the Pod."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kubernetes.aio.client import Configuration
from kubernetes.aio.config import incluster_config
from kubernetes.aio.config.config_exception import ConfigException
from yarl import URL

from fantail import http_proxy
from fantail.kube import kubeconfig
from fantail.kube.errors import BadKubeconfig
from fantail.kube.kubeconfig import Cluster, User


@dataclass(frozen=True, kw_only=True)
class Target:
    context: str  # Empty for the Pod's ServiceAccount.
    server: str  # With any path prefix, and no slash at the end.
    namespace: str
    cluster: Cluster
    user_name: str
    user: User

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.server, self.user_name, self.user.as_user

    def __str__(self) -> str:
        if not self.context:
            return f"no context, server {self.server}, user the Pod's ServiceAccount"
        impersonated = f" as {self.user.as_user}" if self.user.as_user else ""
        return f"context {self.context}, server {self.server}, user {self.user_name or '(none)'}{impersonated}"

    def proxy(self) -> URL | None:
        try:
            if self.cluster.proxy_url:
                return http_proxy.parse(self.cluster.proxy_url, "proxy-url")
            return http_proxy.from_environment(URL(self.server))
        except http_proxy.BadProxy as error:
            raise BadKubeconfig(str(error)) from None


@dataclass(frozen=True)
class Source:
    """Where kubeconfigs are looked for."""

    name: str  # As users read it.
    paths: tuple[str, ...]
    must_exist: bool = False


def find_source(flag: str) -> Source:
    if flag:
        return Source(f"--kubeconfig ({flag})", (flag,), must_exist=True)
    if listed := os.environ.get("KUBECONFIG"):
        return Source(f"KUBECONFIG ({listed})", tuple(filter(None, listed.split(os.pathsep))))
    default = os.path.expanduser("~/.kube/config")
    return Source(f"the default KUBECONFIG ({default})", (default,))


def choose(source: Source, context: str | None) -> Target:
    merged = kubeconfig.merge(source.paths)
    is_missing = not any(map(os.path.exists, source.paths))
    if is_missing and source.must_exist:
        raise BadKubeconfig("there is no such file")
    if name := context or merged.current_context:
        return _of_context(merged, name)
    if _is_in_pod():
        return _of_pod()
    if is_missing:
        raise BadKubeconfig("there is no such file" + _pod_hint())
    raise BadKubeconfig("no current-context is set; set one, or give --context" + _pod_hint())


def _of_context(merged: kubeconfig.Kubeconfig, name: str) -> Target:
    if (context := merged.contexts.get(name)) is None:
        raise BadKubeconfig(f"there is no context {name!r}")
    if (cluster := merged.clusters.get(context.cluster)) is None:
        raise BadKubeconfig(f"context {name!r} names cluster {context.cluster!r}, which is not defined")
    server = _server(context.cluster, cluster.server)
    if URL(server).scheme == "https" and context.user not in merged.users:
        raise BadKubeconfig(f"context {name!r} names user {context.user!r}, which is not defined")
    return Target(
        context=name,
        server=server,
        namespace=context.namespace or _default_namespace(),
        cluster=cluster,
        user_name=context.user,
        user=merged.users.get(context.user, User()),
    )


def _server(cluster: str, text: str) -> str:
    server = re.sub(r"[?#].*", "", text if "://" in text else f"http://{text}")
    with suppress(ValueError):
        url = URL(server)
        if url.scheme in ("http", "https") and url.host and not (url.user or url.password):
            return server.rstrip("/")
    raise BadKubeconfig(f"the server of cluster {cluster!r} must look like https://host[:port][/path]")


def _is_in_pod() -> bool:
    has_address = os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT")
    return bool(has_address) and os.path.isfile(incluster_config.SERVICE_TOKEN_FILENAME)


def _pod_hint() -> str:
    return ", and the Pod has no ServiceAccount token" if os.environ.get("KUBERNETES_SERVICE_HOST") else ""


def _of_pod() -> Target:
    found = Configuration()
    try:
        incluster_config.load_incluster_config(found)
    except (ConfigException, OSError) as error:
        raise BadKubeconfig(f"it names no context, and the Pod's ServiceAccount is unusable: {error}") from None
    return Target(
        context="",
        server=found.host,
        namespace=_default_namespace(),
        cluster=Cluster(server=found.host, certificate_authority=found.ssl_ca_cert),
        user_name="",
        user=User(token_file=incluster_config.SERVICE_TOKEN_FILENAME),
    )


def _default_namespace() -> str:
    """In a Pod it is the Pod's, even with a kubeconfig."""
    if not _is_in_pod():
        return "default"
    if namespace := os.environ.get("POD_NAMESPACE"):
        return namespace
    with suppress(OSError):
        return Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip() or "default"
    return "default"
