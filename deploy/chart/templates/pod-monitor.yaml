{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fantail
  namespace: {{ include "fantail.namespace" . | quote }}
  {{- with .Values.podMonitor.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels: {{ omit (include "fantail.selector" (list . "any") | fromYaml) "app.kubernetes.io/component" | toJson }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
