"""`fantail plan -f` reads manifests as people save them, and says where they are wrong."""

import json
import subprocess
import sys
import time

import anyio
import pytest
import yaml

from cli.shell import fantail
from fantail_cli.commands.plan import admission, documents
from fantail_kinds.crds import as_yaml
from fantail_sandbox.demo import examples

LEDGER = """\
apiVersion: v1
kind: Service
metadata:
  name: ledger
  namespace: shop
  annotations:
    note: "caf\u00e9 \U0001f600"
    tailscale.com/tailnet-ip: 100.64.0.9
spec:
  type: ExternalName
  externalName: unset
"""
GROUP = "apiVersion: tailscale.com/v1alpha1\nkind: ProxyGroup\nmetadata:\n  name: exits\nspec:\n  type: egress\n"
CLASS = "apiVersion: tailscale.com/v1alpha1\nkind: ProxyClass\nmetadata:\n  name: prod\nspec: {}\n"
BOTH = f"{LEDGER}---\n{GROUP}"
OBJECTS = list(yaml.safe_load_all(BOTH))
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(40))


def plan(content, *flags):
    return fantail("plan", "-f", "-", *flags, stdin=content, OPERATOR_NAMESPACE=None)


def connector(spec):
    return f"apiVersion: tailscale.com/v1alpha1\nkind: Connector\nmetadata: {{name: office}}\nspec: {spec}\n"


def test_the_examples_pass_strictly_as_a_folder():
    result = fantail("plan", "-f", examples()[0].parent, "--strict")
    assert result.exit_code == 0, result.stdout
    assert "0 errors, 0 warnings" in result.stdout


async def test_the_printed_external_names_are_those_that_the_operator_sets(world):
    text = "\n---\n".join(file.read_text() for file in examples() if "egress" in file.name)
    result = await anyio.to_thread.run_sync(plan, text)
    printed = {line.split()[1] for line in result.stdout.splitlines() if "externalName" in line}
    assert len(printed) == 2
    await world.apply(text)

    def names():
        return {world.get("Service", f"shop/{name}")["spec"]["externalName"] for name in ("ledger", "printer")}

    await world.until(f"the Services lead to {printed}", lambda: names() == printed)


SAVED = {
    "BOM and CRLF": BOTH.replace("\n", "\r\n").encode("utf-8-sig"),
    "joined files with BOMs": f"\ufeff{LEDGER}---\n\ufeff{GROUP}",
    "UTF-16": BOTH.encode("utf-16"),
    "empty documents": f"---\n# nothing\n---\n{LEDGER}---\n---\n{GROUP}...\n",
    "List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": OBJECTS}),
    "JSON with tabs": json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent="\t"),
    "JSON array": json.dumps(OBJECTS),
    "JSON stream": "\n".join(map(json.dumps, OBJECTS)),
    "merge key": BOTH.replace("  type: egress", "  <<: {type: egress}"),
    "JSON stream in UTF-16": "\r\n".join(json.dumps(obj, indent="\t") for obj in OBJECTS).encode("utf-16"),
    "JSON stream on one line": "\t" + "".join(map(json.dumps, OBJECTS)),
    "anchor defined again": BOTH.replace("name: exits", "name: &a exits\n  uid: &a egress").replace(": egress", ": *a"),
    "exported": BOTH + "status: {conditions: []}\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_plan(form):
    expected = plan(BOTH, "--diff").stdout
    assert "2 planned: 0 errors" in expected
    assert plan(SAVED[form], "--diff").stdout == expected


WRONG = {
    "7: error: ProxyGroup exits: spec.replcas: unknown field; did you mean replicas?": GROUP + "  replcas: 2\n",
    '7: error: ProxyGroup exits: spec.replicas: must be a whole number, not "2"': GROUP + '  replicas: "2"\n',
    "6: error: ProxyGroup exits: spec.type: must be one of": GROUP.replace("egress", "Egress"),
    "5: error: ProxyGroup exits: spec.type: is required": GROUP.replace("type: egress", "replicas: 1"),
    "error: ProxyGroup exits: spec: at most 100 replicas": GROUP + "  replicas: 101\n",
    '2: error: kind: tailscale.com/v1alpha1 has no kind "Proxygroup"; did you mean': GROUP.replace("yG", "yg"),
    'v1 has no kind "Servce"; did you mean Service?': LEDGER.replace("Service", "Servce"),
    'v1 has no kind "LIST"; did you mean List?': "{apiVersion: v1, kind: LIST, items: []}",
    "remove the Markdown fence": f"```yaml\n{GROUP}```\n",
    "replace the no-break spaces": GROUP.replace("apiVersion: ", "apiVersion:\xa0"),
    "1: error: apiVersion: must be tailscale.com/v1alpha1": GROUP.replace("v1alpha1", "v1"),
    "7: error: apiVersion: the key is there already, on line 1; is a --- missing": GROUP + GROUP,
    "indent with spaces, not tabs": GROUP.replace("  type", "\ttype"),
    "4: error: Connector office: spec: A Connector needs to have at least one": connector("{exitNode: no}"),
    "advertiseRoutes[0]: must be a range": connector("{subnetRouter: {advertiseRoutes: [10.0.0.1]}}"),
    "did you mean tailscale.com/tailnet-ip?": LEDGER.replace("tailnet-ip", "tailnet_ip"),
    "8: error: Service shop/ledger: metadata.annotations[tailscale.io/": LEDGER.replace(".com", ".io"),
    "did you mean fantail/safe-rollouts?": CLASS.replace("prod", "prod\n  annotations: {fantail/safe-rollout: 'true'}"),
    "must be text, not true; put it in quotes": LEDGER.replace("tailnet-ip: 100.64.0.9", "expose: true"),
    "8: error: Service shop/ledger: metadata.annotations[tailscale.com/tailnet-ip]": LEDGER.replace("0.9", "0.999"),
    "7: error: it is not UTF-8 text": LEDGER.encode("latin-1", "replace"),
    "1: error: it has a control character; save it as UTF-8": BOTH.encode("utf-32"),
    "7: error: it has a control character": LEDGER.replace('"\n', '\a"\n').encode("utf-16"),
    "7: error: the value does not fit its tag, !!int": GROUP + "  replicas: !!int two\n",
    "7: error: the value does not fit its tag, !!null": GROUP + "  replicas: !!null 2\n",
    "7: error: the alias *a has no finished anchor": GROUP + "  tags: &a [*a]\n",
    "7: error: a key must be text; if this is a template": GROUP + "  replicas: {{ .Values.replicas }}\n",
    "3: error: ProxyGroup exits: spec.type: must be one of": "\n\n".join(map(json.dumps, OBJECTS)).replace("egr", "x"),
    "7: error: ProxyGroup exits: spec.tags: must be a list": GROUP + "  <<: {tags: a}\n",
    "8: error: ProxyGroup exits: spec.tags: must be a list": GROUP + "  <<: {tags: []}\n  tags: a\n",
    "spec.type: must be text, not 1; put it in quotes": GROUP.replace("egress", "1"),
    "spec.replicas: must be at most 2147483647": GROUP + "  replicas: 2147483648\n",
    'spec.tags[0]: "tag:a\\n" must match ^tag:[a-zA-Z][a-zA-Z0-9-]*$': GROUP + '  tags: ["tag:a\\n"]\n',
    "there is no manifest in it": "# nothing\n",
    "spec[\\x1b[2J]: unknown field": GROUP + '  "\\e[2J": 1\n',
}


@pytest.mark.parametrize("message", WRONG)
def test_an_error_names_its_line_and_field(message):
    result = plan(WRONG[message])
    assert result.exit_code == 1
    assert message in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("[y, N, on, 'y', yEs, ~]", [True, False, True, "y", "yEs", None]),
        ("[017, 0o17, 0x1f, 1_000, 09, 1e3, 2.0, 2.5]", [15, 15, 31, 1000, 9, 1000, 2, 2.5]),
        ("[2001-01-01, 1:30, =, <<, 0x_, !!str 1, !other 1]", ["2001-01-01", "1:30", "=", "<<", "0x_", "1", "1"]),
        ("{80: a}", {"80": "a"}),
    ],
)
def test_values_are_read_as_kubectl_reads_them(tmp_path, written, value):
    file = tmp_path / "values.yaml"
    file.write_text(f"value: {written}")
    [document] = documents.read(str(file))
    assert json.dumps(document.value) == json.dumps({"value": value})


def test_a_class_that_is_not_among_the_files_only_warns():
    text = GROUP + "  proxyClass: prod\n"
    assert (plan(text).exit_code, plan(text, "--strict").exit_code) == (0, 1)
    assert "<stdin>:7: warning: ProxyGroup exits: spec.proxyClass:" in plan(text).stdout
    assert plan(f"{text}---\n{CLASS}", "--strict").exit_code == 0


def test_other_kinds_pass_and_their_contents_are_never_shown():
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {key: hunter2}\n"
    assert plan(f"{secret}---\n{as_yaml()}").exit_code == 0
    broken = plan(secret.replace("hunter2}", '"hunter2'))
    assert broken.exit_code == 1
    assert "hunter2" not in broken.stdout


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        ("8 MiB", lambda: "#" * (documents.MOST_BYTES + 1)),
        ("64 levels", lambda: "[" * 1_000_000),
        ("64 levels", lambda: "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))),
        ("300,000 values", lambda: BOMB),
    ],
)
def test_beyond_a_limit_it_refuses_quickly(limit, make):
    content, began = make(), time.process_time()
    result = plan(content)
    assert time.process_time() - began < 2
    assert result.exit_code == 1
    assert f"limit of {limit}" in result.stdout


def test_a_missing_file_and_an_empty_folder_are_errors(tmp_path):
    result = fantail("plan", "-f", tmp_path, "-f", tmp_path / "gone.yaml")
    assert result.exit_code == 1
    assert "the folder has no file" in result.stdout
    assert "gone.yaml: error: cannot read it: No such file" in result.stdout


ELASTIC_IP = {"allocationID": "eipalloc-1", "subnetID": "subnet-1"}
# By the rule's message: a kind, a spec that breaks the rule, and one that does not.
RULES = {
    "A Connector needs to have at least one of exit node, subnet router or app connector configured.": (
        "Connector",
        {"exitNode": False},
        {"exitNode": True},
    ),
    "The appConnector field is mutually exclusive with exitNode and subnetRouter fields.": (
        "Connector",
        {"appConnector": {}, "exitNode": True},
        {"appConnector": {}, "exitNode": False},
    ),
    "The hostname field cannot be specified when replicas is greater than 1.": (
        "Connector",
        {"exitNode": True, "hostname": "office", "replicas": 2},
        {"exitNode": True, "hostname": "office", "replicas": 1},
    ),
    "The hostname and hostnamePrefix fields are mutually exclusive.": (
        "Connector",
        {"exitNode": True, "hostname": "office", "hostnamePrefix": "office"},
        {"exitNode": True, "hostname": None, "hostnamePrefix": "office"},
    ),
    "spec.aws.elasticIPs must contain at least one entry per replica": (
        "PeerRelay",
        {"aws": {"elasticIPs": [ELASTIC_IP]}, "replicas": 2},
        {"aws": {"elasticIPs": [ELASTIC_IP]}},
    ),
    "ServiceMonitor can only be enabled if metrics are enabled": (
        "ProxyClass",
        {"metrics": {"enable": False, "serviceMonitor": {"enable": True}}},
        {"metrics": {"enable": True, "serviceMonitor": {"enable": True}}},
    ),
    "S3 storage must be used when deploying multiple Recorder replicas": (
        "Recorder",
        {"replicas": 2},
        {"replicas": 2, "storage": {"s3": {}}},
    ),
}


def messages_of_rules(schema):
    if not isinstance(schema, dict):
        return set()
    own = {rule["message"] for rule in schema.get("x-kubernetes-validations", []) if "oldSelf" not in rule["rule"]}
    return own.union(*map(messages_of_rules, schema.values()))


def faults_of(kind, spec):
    _, faults = admission.admit({"kind": kind, "metadata": {"name": "a"}, "spec": spec})
    return [fault.message for fault in faults]


@pytest.mark.parametrize("message", sorted(messages_of_rules(admission.schemas()) | RULES.keys()))
def test_each_cel_rule_refuses_only_a_manifest_that_breaks_it(message):
    kind, broken, sound = RULES[message]
    assert faults_of(kind, broken) == [message]
    assert faults_of(kind, sound) == []


def test_a_rule_is_not_evaluated_on_a_value_of_the_wrong_type():
    assert faults_of("Recorder", {"replicas": "2"}) == ['must be a whole number, not "2"']


def test_a_list_that_is_keyed_by_name_refuses_a_repeat():
    resources = {"claims": [{"name": "a"}, {"name": "b"}, {"name": "a"}]}
    spec = {"statefulSet": {"pod": {"tailscaleContainer": {"resources": resources}}}}
    assert faults_of("ProxyClass", spec) == ["repeats entry 0"]


@pytest.mark.parametrize(("manifests", "is_loaded"), [(BOTH, False), (connector("{exitNode: true}"), True)])
def test_the_cel_library_is_loaded_only_for_a_manifest_with_a_rule(manifests, is_loaded):
    script = "import sys; from fantail_cli.main import app; app(standalone_mode=False); print('celpy' in sys.modules)"
    command = [sys.executable, "-c", script, "plan", "-f", "-"]
    result = subprocess.run(command, input=manifests, capture_output=True, encoding="utf-8", check=True)
    assert "0 errors" in result.stdout
    assert result.stdout.splitlines()[-1] == str(is_loaded)
