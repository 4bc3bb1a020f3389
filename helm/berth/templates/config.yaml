apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "conf") | nindent 2 }}
data: {{- merge (dict "slurm.conf" .Values.slurmConf) .Values.extraFiles | toYaml | nindent 2 }}
{{- $peers := list }}
{{- $addresses := list }}
{{- range until (int .Values.controller.replicas) }}
{{- $pod := printf "%s-controller-%d" (include "berth.name" $) . }}
{{- $address := printf "%s.%s-controller.%s.svc.%s:6817" $pod (include "berth.name" $) $.Release.Namespace $.Values.clusterDomain }}
{{- $addresses = append $addresses $address }}
{{- $peers = append $peers (printf "%s=%s" $pod $address) }}
{{- end }}
---
# The addresses stay out of the pod templates, so that a change of replicas restarts nobody: on the way down from five
# to three, the three that are left are all needed for a majority.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "controller") | nindent 2 }}
data:
  BERTH_PEERS: {{ join "," $peers }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "agent") | nindent 2 }}
data:
  BERTH_CONTROLLERS: {{ join "," $addresses }}
