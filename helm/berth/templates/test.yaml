apiVersion: v1
kind: Pod
metadata:
  {{- include "berth.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "berth.placement" (list . .Values.login) | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 240
  containers:
    - name: test
      image: {{ include "berth.image" . | quote }}
      workingDir: /tmp
      command:
        - sh
        - -ec
        - |
          berth-agent --login &
          until test -S /run/berth/agent.sock; do kill -0 $!; sleep 0.1; done
          berth status
          {{- if .Values.agent.enabled }}
          sbatch --wait --job-name=helm-test --time=1 --output=/dev/null --wrap true
          {{- end }}
      securityContext:
        runAsUser: 0
        {{- include "berth.lockedDown" . | nindent 8 }}
      {{- include "berth.agentContainer" (list . .Values.login) | nindent 6 }}
  volumes:
    - {name: spool, emptyDir: {}}
    {{- include "berth.volumes" (list . "agent" .Values.login) | nindent 4 }}
