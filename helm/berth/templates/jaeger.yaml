{{- if .Values.jaeger.enabled }}
{{- $component := list . "jaeger" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" $component | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.selector" $component | nindent 8 }}
    spec:
      {{- include "berth.placement" (list . .Values.jaeger) | nindent 6 }}
      containers:
        - name: jaeger
          image: {{ .Values.jaeger.image | quote }}
          resources: {{ toJson .Values.jaeger.resources }}
          readinessProbe:
            httpGet: {path: /, port: 16686}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            {{- include "berth.lockedDown" . | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $component | nindent 2 }}
spec:
  selector: {{- include "berth.selector" $component | nindent 4 }}
  ports:
    - {name: otlp-http, port: 4318}
    - {name: ui, port: 16686}
{{- end }}
