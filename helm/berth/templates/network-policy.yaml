{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # On any port, as the tasks of a job talk to each other.
    - from:
        - podSelector:
            matchLabels: {{- include "berth.releaseSelector" . | nindent 14 }}
    {{- with .Values.networkPolicy.clusterFrom }}
    - from: {{ toJson . }}
      ports: [{port: 6817}, {port: 6818}]
    {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: 6820}]
    {{- end }}
{{- end }}
