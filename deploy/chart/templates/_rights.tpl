{{/*
What each component may do: everywhere (cluster), in the proxies' namespace (proxies), and in the control plane's (own).
*/}}
{{- define "fantail.rights" -}}
{{- $konnectivity := eq (include "fantail.setting" (list . "FANTAIL_KONNECTIVITY")) "true" }}
{{- $kinds := list "connectors" "dnsconfigs" "peerrelays" "proxyclasses" "proxygroups" "recorders" "tailnets" }}
watcher:
  cluster:
    - {apiGroups: [""], resources: [nodes, services], verbs: [list, watch]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
    - {apiGroups: [tailscale.com], resources: {{ append $kinds "proxygrouppolicies" | toJson }}, verbs: [list, watch]}
    - apiGroups: [admissionregistration.k8s.io]
      resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
      verbs: [list, watch]
    {{- if $konnectivity }}
    - {apiGroups: [kamaji.clastix.io], resources: [tenantcontrolplanes], verbs: [list, watch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
    {{- end }}
  proxies:
    - {apiGroups: [""], resources: [configmaps, events, pods, secrets, serviceaccounts], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [list, watch]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors], verbs: [list, watch]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fantail-watcher], verbs: [get, patch]}

reconciler:
  cluster:
    - {apiGroups: [""], resources: [services], verbs: [get, patch]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, patch]}
    - {apiGroups: [tailscale.com], resources: {{ toJson $kinds }}, verbs: [get, patch]}
    # Some clusters ask for this before a child may block its owner's deletion.
    - apiGroups: [tailscale.com]
      resources: [dnsconfigs/finalizers, peerrelays/finalizers, proxygroups/finalizers, recorders/finalizers]
      verbs: [update]
    - apiGroups: [admissionregistration.k8s.io]
      resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
      verbs: [create, patch, delete]
  proxies:
    # Kubernetes lets nobody grant a right that they lack, and proxies need list, watch, update and Events.
    - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch, delete, list, watch, update]}
    - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}
    - {apiGroups: [""], resources: [serviceaccounts, services], verbs: [create, patch, delete]}
    - {apiGroups: [""], resources: [services/finalizers], verbs: [update]} # A ServiceMonitor's owner.
    - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - apiGroups: [""]
      resources: [serviceaccounts/token]
      resourceNames: [{{ include "fantail.setting" (list . "OPERATOR_SERVICE_ACCOUNT_NAME") | default "operator" | quote }}]
      verbs: [create]
    - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [create, patch, delete]}
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, patch, delete]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, patch, delete]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, patch, delete]}
    - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors], verbs: [create, patch, delete]}

status:
  cluster:
    - {apiGroups: [""], resources: [events], verbs: [get, create]}
    - {apiGroups: [""], resources: [services/status], verbs: [patch]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
    - {apiGroups: [tailscale.com], resources: [{{ join "/status, " $kinds }}/status], verbs: [patch]}
    {{- if $konnectivity }}
    - {apiGroups: [kamaji.clastix.io], resources: [tenantcontrolplanes/status], verbs: [patch]}
    {{- end }}

k8s-proxy-config:
  cluster:
    {{- if $konnectivity }}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}
    - {apiGroups: [kamaji.clastix.io], resources: [tenantcontrolplanes/finalizers], verbs: [update]}
    {{- end }}

{{- if not .Values.compact }}
nats:
  own:
    - {apiGroups: [""], resources: [secrets], resourceNames: [fantail-nats], verbs: [get, patch]}
{{- end }}
{{- end }}
