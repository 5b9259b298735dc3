"""When a watcher counts as ready, and when it leaves the Lease to another."""

from fantail import agreement
from fantail.messages import Hello, Present
from fantail.readiness import PATIENCE_SECONDS, SILENCE_SECONDS
from fantail.roster import Mismatch
from fantail_watcher.workers import PARTNERS, Workers

OURS = {"release": "2", "PROXY_IMAGE": "new"}
OLD = {"release": "1", "PROXY_IMAGE": "old"}


class Listener:
    def __init__(self):
        self.now = 0.0
        self.workers = Workers(OURS, lambda: self.now)

    def hears(self, settings, *services, after=0.0):
        self.now += after
        fingerprint = agreement.fingerprint(settings)
        for service in services:
            if service == "reconciler":
                self.workers.greet(Hello(fingerprint, "reconcile", 4, fingerprint, "pod", settings))
            else:
                self.workers.note(Present(service, "pod", settings["release"], fingerprint))
        return [partner for partner in PARTNERS if self.workers.awaits(partner)]


def test_it_awaits_its_own_partners_for_as_long_as_others_are_heard():
    listener = Listener()
    assert listener.hears(OLD) == list(PARTNERS)
    for _ in range(3):
        assert listener.hears(OLD, *PARTNERS, after=PATIENCE_SECONDS) == list(PARTNERS)
    assert listener.hears(OURS, "reconciler") == ["k8s-proxy-config"]
    assert listener.hears(OURS, "k8s-proxy-config") == []
    assert listener.hears(OLD, *PARTNERS, after=1) == []


def test_it_awaits_nobody_where_there_is_no_working_set_to_protect():
    assert Listener().hears(OLD, after=PATIENCE_SECONDS) == []


def test_partners_that_go_are_only_missed_if_others_stay():
    listener = Listener()
    listener.hears(OURS, *PARTNERS)
    assert listener.hears(OLD, after=SILENCE_SECONDS) == []
    assert listener.hears(OLD, "reconciler") == ["reconciler"]


def test_it_gives_way_only_while_it_cannot_work_and_a_watcher_of_another_set_can():
    listener = Listener()
    listener.hears(OURS, "reconciler", "watcher")
    assert not listener.workers.suit_another_watcher()
    listener.hears(OLD, "watcher")
    assert listener.workers.suit_another_watcher()
    listener.hears(OURS, "k8s-proxy-config")
    assert not listener.workers.suit_another_watcher()
    listener.hears(OLD, after=SILENCE_SECONDS)
    assert not listener.workers.suit_another_watcher()


def test_status_serves_any_release_and_k8s_proxy_config_only_its_own():
    listener = Listener()
    listener.hears(OLD, "status", "k8s-proxy-config", after=SILENCE_SECONDS)
    assert listener.workers.working() == {"reconciler": 0, "status": 1, "k8s-proxy-config": 0}
    assert listener.workers.mismatches() == [Mismatch("k8s-proxy-config", "pod", "release", "1")]
