{{- $expose := .Values.controller.expose }}
{{- if $expose.enabled }}
{{- range until (int .Values.controller.replicas) }}
{{- $pod := printf "%s-controller-%d" (include "berth.name" $) . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $pod }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "berth.labels" (list $ "exposed") | nindent 2 }}
  annotations: {{ toJson $expose.annotations }}
spec:
  type: {{ $expose.type }}
  {{- with $expose.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  # Agents should find a new leader at once, and not after its next probe.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $pod }}
  ports:
    - name: cluster
      port: 6817
      {{- if $expose.firstNodePort }}
      nodePort: {{ add $expose.firstNodePort . }}
      {{- end }}
{{- end }}
{{- end }}
