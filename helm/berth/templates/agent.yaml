{{- if .Values.agent.enabled }}
{{- $component := list . "agent" }}
{{- $values := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "berth.metadata" $component | nindent 2 }}
spec:
  # A pod's jobs end with it, so no upgrade replaces it: drain the node, then delete the pod.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {{- include "berth.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.selector" $component | nindent 8 }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      {{- include "berth.placement" (list . $values) | nindent 6 }}
      # The pause container then reaps orphans.
      shareProcessNamespace: true
      containers:
        - name: agent
          image: {{ $values.image | default (include "berth.image" .) | quote }}
          command: [berth-agent, --node-name, $(NODE_NAME)]
          securityContext: {runAsUser: 0, privileged: {{ $values.privileged }}}
          {{- include "berth.agentContainer" (list . $values) | nindent 10 }}
          {{- include "berth.agentProbe" . | nindent 10 }}
      volumes:
        - name: spool
          hostPath:
            path: {{ printf "%s/%s/%s" $values.spoolHostPath .Release.Namespace .Release.Name | quote }}
            type: DirectoryOrCreate
        {{- include "berth.volumes" (append $component $values) | nindent 8 }}
{{- end }}
