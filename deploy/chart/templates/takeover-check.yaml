{{- /* Runs `fantail takeover` on these values before anything changes. It only reads. */}}
{{- $asked := .Values.takeover | default dict }}
{{- $replacesCRDs := and .Values.installCRDs (not (include "fantail.seesCluster" .)) }}
{{- $isDue := or $asked.alwaysCheck (include "fantail.takesOver" .) }}
{{- if and $isDue (or $replacesCRDs (not $asked.goAhead)) }}
{{- $name := "fantail-takeover-check" }}
{{- $namespace := quote .Release.Namespace }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $before := merge (dict "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed") $hook }}
{{- $watcher := (include "fantail.rights" . | fromYaml).watcher }}
{{- $more := dict
  "cluster" (list
    (dict "apiGroups" (list "tailscale.com") "resources" (list "*"))
    (dict "apiGroups" (list "apps") "resources" (list "deployments"))
    (dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions")))
  "proxies" list
}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  annotations: {{ toJson $before }}
{{- range $place, $kind := dict "cluster" "ClusterRole" "proxies" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $namespace }}
  {{- end }}
  annotations: {{ toJson $before }}
rules:
  {{- range concat (get $watcher $place) (get $more $place) }}
  - {{ merge (dict "verbs" (list "get" "list")) (omit . "verbs") | toJson }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $namespace }}
  {{- end }}
  annotations: {{ toJson $before }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  annotations: {{ merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook | toJson }}
spec:
  backoffLimit: 0
  template:
    metadata:
      {{- include "fantail.podMetadata" (list . "takeover-check") }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      {{- include "fantail.placement" . }}
      containers:
        - name: check
          {{- include "fantail.ownImage" . | nindent 10 }}
          args:
            - takeover-check
            {{- if $replacesCRDs }}
            - --replaces-crds
            {{- end }}
            {{- if $asked.goAhead }}
            - --go-ahead
            {{- end }}
          {{- $services := include "fantail.services" . | fromJson }}
          resources: {{ ($services.watcher | default $services.compact).resources | toJson }}
          env:
            {{- include "fantail.env" . }}
{{- end }}
