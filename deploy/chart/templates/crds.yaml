{{- if .Values.installCRDs }}
{{- /* Deleting a CRD deletes every object of its kind, so no tool may prune one. */}}
{{- $kept := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled"
}}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" | rest }}
{{- $definition := fromYaml . }}
{{- $_ := set $definition.metadata "annotations" $kept }}
---
{{ toYaml $definition }}
{{- else }}
{{- fail "files/crds.yaml is empty. It is a symbolic link to deploy/crds/crds.yaml; copy that file over it." }}
{{- end }}
{{- end }}
