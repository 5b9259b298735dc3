"""What `fantail doctor` says of a rollout, and the chart's start-up probes."""

import http.server
import threading

import pytest

from fantail_cli import awaiting
from fantail_cli.commands.doctor import upgrades
from fantail_cli.installed import Deployed

RUNNING = {"PROXY_TAGS": "tag:a,tag:b", "PROXY_IMAGE": "proxy:v1", "PROXY_FIREWALL_MODE": "auto"}
HALFWAY = {"replicas": 3, "updatedReplicas": 1, "readyReplicas": 2}
OVERDUE = HALFWAY | {"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]}


def judged(status, **variables):
    deployment = {"kind": "Deployment", "metadata": {"name": "fantail-watcher", "namespace": "tailscale"}}
    return upgrades.unfinished(Deployed(deployment | {"status": status}, {}, "watcher", variables), RUNNING)


def test_a_finished_rollout_is_not_mentioned():
    assert judged({"replicas": 2, "updatedReplicas": 2}, PROXY_IMAGE="proxy:v2") is None


@pytest.mark.parametrize(
    ("status", "variables", "state", "ending"),
    [
        (HALFWAY, {"PROXY_TAGS": "tag:a, tag:b", "PROXY_IMAGE": ""}, "warning", "keeps 2 of its old Pods"),
        (OVERDUE, {}, "failed", "keeps 2 of its old Pods"),
        (
            HALFWAY,
            {"PROXY_IMAGE": "proxy:v2"},
            "failed",
            "PROXY_IMAGE 'proxy:v2', where the active watcher has 'proxy:v1'",
        ),
        (HALFWAY, {"FANTAIL_SLOTS": "0"}, "failed", "FANTAIL_SLOTS must be a whole number from 1 to 512, not 0"),
    ],
)
def test_an_unfinished_one_names_what_has_not_taken_effect(status, variables, state, ending):
    result = judged(status, **variables)
    assert (result.state, result.detail[-len(ending) :]) == (state, ending)


@pytest.fixture
def service():
    """It becomes ready at the third request for /readyz."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(503 if self.path == "/readyz" and len(asked) < 3 else 200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield str(server.server_port), asked
        server.shutdown()


def test_the_probe_waits_for_readiness(service):
    port, asked = service
    assert (awaiting.main(["ready", port]), asked) == (None, ["/readyz"] * 3)


def test_in_the_end_it_settles_for_life_but_not_for_less(service, free_tcp_port, monkeypatch):
    monkeypatch.setattr(awaiting, "PATIENCE_SECONDS", -1)
    port, asked = service
    assert (awaiting.main(["ready", port]), asked) == (None, ["/readyz", "/healthz"])
    assert awaiting.main(["listening", port]) is None
    for wait in ("ready", "listening"):
        assert awaiting.main([wait, str(free_tcp_port)]).endswith(f"on port {free_tcp_port}")
