{{- if and .Values.oauth.clientId .Values.oauth.clientSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: operator-oauth
  namespace: {{ include "fantail.namespace" . | quote }}
data:
  client_id: {{ toString .Values.oauth.clientId | b64enc | quote }}
  client_secret: {{ toString .Values.oauth.clientSecret | b64enc | quote }}
{{- end }}
