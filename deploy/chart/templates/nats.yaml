{{- if not .Values.compact }}
{{- $namespace := include "fantail.namespace" . }}
# Empty on purpose: the init container below fills it with random passwords, once.
apiVersion: v1
kind: Secret
metadata:
  name: fantail-nats
  namespace: {{ quote $namespace }}
type: Opaque
---
apiVersion: v1
kind: Service
metadata:
  name: fantail-nats
  namespace: {{ quote $namespace }}
spec:
  selector: {{ include "fantail.selector" (list . "nats") | fromYaml | toJson }}
  ports:
    - {name: tcp-nats, port: 4222, targetPort: nats}
---
{{- include "fantail.deployment" (list . "nats" (dict "replicas" 1)) }}
      initContainers:
        - name: passwords
          {{- include "fantail.ownImage" . | nindent 10 }}
          args: [nats-passwords, {{ $namespace }}/fantail-nats]
          resources: {{ toJson .Values.nats.resources }}
      containers:
        - name: nats
          {{- include "fantail.ownImage" . | nindent 10 }}
          args: [nats]
          resources: {{ toJson .Values.nats.resources }}
          ports:
            - {name: nats, containerPort: 4222}
          startupProbe:
            tcpSocket: {port: nats}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            tcpSocket: {port: nats}
          readinessProbe:
            tcpSocket: {port: nats}
          env:
            - {name: FANTAIL_NATS_URL, value: "nats://0.0.0.0:4222"}
            {{- range include "fantail.services" . | fromJson | keys | sortAlpha }}
            - name: FANTAIL_NATS_PASSWORD_{{ upper . | replace "-" "_" }}
              valueFrom:
                secretKeyRef: {name: fantail-nats, key: {{ . }}}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
{{- end }}
