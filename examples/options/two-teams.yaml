# Two teams with a tag and names of their own. See docs/tenants.md.
apiVersion: v1
kind: Namespace
metadata: {name: payments, labels: {team: payments}}
---
apiVersion: v1
kind: Namespace
metadata: {name: web, labels: {team: web}}
---
apiVersion: policy.fantail/v1alpha1
kind: TenantPolicy
metadata: {name: payments}
spec:
  namespaceSelector: {matchLabels: {team: payments}}
  tags: ["tag:payments"]
  hostnames: ["{namespace}-*"]
  reservedHostnames: [pay]
  proxyClasses: []
  proxyGroups: []
  egressTargets: [ledger.example.ts.net, 100.64.10.0/24]
  funnel: false
  maxProxies: 10
---
apiVersion: policy.fantail/v1alpha1
kind: TenantPolicy
metadata: {name: web}
spec:
  namespaceSelector: {matchLabels: {team: web}}
  tags: ["tag:web", "tag:web-public"]
  hostnames: ["{namespace}-*"]
  proxyClasses: []
  proxyGroups: [doors]
  egressTargets: []
  maxProxies: 3
