{{/* What all of Berth's pods share. Each takes a list: the root context and the component's values. */}}

{{- define "berth.placement" -}}
automountServiceAccountToken: false
# A Service named berth-* would otherwise put BERTH_* variables in every pod.
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
{{- with pick (last .) "nodeSelector" "tolerations" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "berth.env" -}}
{{- $root := first . -}}
- {name: BERTH_TLS_DIR, value: /etc/berth/tls}
- {name: BERTH_LOG_FORMAT, value: {{ $root.Values.logFormat }}}
{{- $jaeger := $root.Values.jaeger.enabled | ternary (printf "http://%s-jaeger:4318" (include "berth.name" $root)) "" }}
{{- with $root.Values.tracing.endpoint | default $jaeger }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- with (last .).extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "berth.mounts" -}}
- {name: tls, mountPath: /etc/berth/tls, readOnly: true}
- {name: conf, mountPath: /etc/berth/conf, readOnly: true}
{{- with (last .).extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The list has the certificate's role in the middle. Jobs run in the agent's container, and must not read its key. */}}
{{- define "berth.volumes" -}}
- name: tls
  secret: {secretName: {{ include "berth.tlsSecret" (initial .) }}, defaultMode: 0400}
- name: conf
  configMap: {name: {{ include "berth.name" (first .) }}-conf, defaultMode: 0555}
{{- with (last .).extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The container of a compute or login agent, but for its name, image and command. */}}
{{- define "berth.agentContainer" -}}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
resources: {{ toJson (last .).resources }}
envFrom:
  - configMapRef: {name: {{ include "berth.name" (first .) }}-agent}
env:
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: BERTH_ADVERTISE, value: "$(POD_IP):6818"}
  {{- include "berth.env" . | nindent 2 }}
volumeMounts:
  - {name: spool, mountPath: /var/spool/berth}
  {{- include "berth.mounts" . | nindent 2 }}
{{- end }}

{{- define "berth.agentProbe" -}}
startupProbe:
  exec: {command: [test, -S, /run/berth/agent.sock]}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
{{- end }}

{{- define "berth.lockedDown" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
