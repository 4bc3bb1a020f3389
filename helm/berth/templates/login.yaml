{{- if .Values.login.enabled }}
{{- $component := list . "login" }}
{{- $values := .Values.login }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" $component | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.selector" $component | nindent 8 }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      {{- include "berth.placement" (list . $values) | nindent 6 }}
      shareProcessNamespace: true
      containers:
        - name: login
          image: {{ $values.image | default .Values.agent.image | default (include "berth.image" .) | quote }}
          command: [berth-agent, --login]
          workingDir: /tmp
          securityContext: {runAsUser: 0}
          {{- include "berth.agentContainer" (list . $values) | nindent 10 }}
          {{- include "berth.agentProbe" . | nindent 10 }}
      volumes:
        - {name: spool, emptyDir: {}}
        {{- include "berth.volumes" (list . "agent" $values) | nindent 8 }}
{{- end }}
