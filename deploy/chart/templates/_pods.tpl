{{/* A Deployment down to its Pod's spec. Takes the root, a component, and its entry in fantail.services. */}}
{{- define "fantail.deployment" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 }}
{{- $own := index . 2 }}
{{- $config := $root.Values.operatorConfig }}
{{- $selector := include "fantail.selector" (list $root $component) | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fantail-{{ $component }}
  namespace: {{ include "fantail.namespace" $root | quote }}
  labels: {{ toJson $selector }}
  {{- with merge dict ($root.Values.annotations | default dict) ($config.annotations | default dict) }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- if not $own.scaled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy: # A Pod stays until its successor is ready, so a stuck upgrade stops nothing.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      {{- include "fantail.podMetadata" (list $root $component) }}
    spec:
      serviceAccountName: {{ include "fantail.account" (list $root $component) | quote }}
      enableServiceLinks: false # They would make variables named FANTAIL_NATS_*.
      {{- include "fantail.placement" $root }}
{{- end }}

{{/* Takes the root and a component. A service mesh would cut off init containers, and delay the dialling of NATS. */}}
{{- define "fantail.podMetadata" -}}
{{- $config := (first .).Values.operatorConfig }}
{{- $noIstio := dict "istio.io/dataplane-mode" "none" "sidecar.istio.io/inject" "false" }}
{{- $noLinkerd := dict "linkerd.io/inject" "disabled" }}
      labels: {{ merge (include "fantail.selector" . | fromYaml) ($config.podLabels | default dict) $noIstio | toJson }}
      annotations: {{ merge dict ($config.podAnnotations | default dict) $noLinkerd | toJson }}
{{- end }}

{{/* The fields that every Pod of the chart has alike. */}}
{{- define "fantail.placement" -}}
{{- $config := .Values.operatorConfig }}
{{- $fields := dict
  "affinity" $config.affinity
  "imagePullSecrets" .Values.imagePullSecrets
  "nodeSelector" $config.nodeSelector
  "priorityClassName" $config.priorityClassName
  "securityContext" (include "fantail.podSecurityContext" . | fromJson)
  "tolerations" (include "fantail.tolerations" . | fromJsonArray)
}}
      {{- range $field, $value := $fields }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
{{- end }}

{{/* OpenShift assigns IDs itself, and refuses ours. And containerd 1.6 cannot start a Pod that has a group but no user. */}}
{{- define "fantail.podSecurityContext" -}}
{{- $context := .Values.operatorConfig.podSecurityContext | default dict }}
{{- if and (.Capabilities.APIVersions.Has "security.openshift.io/v1") (eq (int $context.runAsUser) 65532) }}
  {{- $context = omit $context "runAsUser" }}
{{- end }}
{{- if kindIs "invalid" $context.runAsUser }}{{ $context = omit $context "runAsUser" "runAsGroup" }}{{ end }}
{{- toJson $context }}
{{- end }}

{{/* No Pod holds state, so none needs the usual five minutes on a dead Node. */}}
{{- define "fantail.tolerations" -}}
{{- $tolerations := .Values.operatorConfig.tolerations | default list }}
{{- range $taint := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
  {{- $isNamed := false }}
  {{- range $tolerations }}{{ if eq (toString .key) $taint }}{{ $isNamed = true }}{{ end }}{{ end }}
  {{- if not $isNamed }}
    {{- $tolerations = prepend $tolerations (dict "key" $taint "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 15) }}
  {{- end }}
{{- end }}
{{- toJson $tolerations }}
{{- end }}

{{/* Takes `listening` or `ready`, and a port. One probe that waits raises no Warning Event, where many that fail would. */}}
{{- define "fantail.startupProbe" -}}
startupProbe:
  exec: {command: [python, -m, fantail_cli.awaiting, {{ first . }}, {{ last . | quote }}]}
  periodSeconds: 1
  timeoutSeconds: 90
  failureThreshold: 2
{{- end }}
