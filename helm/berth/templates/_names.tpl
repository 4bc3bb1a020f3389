{{/* Short enough for the labels that a StatefulSet derives from it. */}}
{{- define "berth.name" -}}
{{- (contains "berth" .Release.Name) | ternary .Release.Name (printf "%s-berth" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "berth.releaseSelector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* These take a list: the root context and a component. */}}
{{- define "berth.selector" -}}
{{ include "berth.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "berth.labels" -}}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "berth.metadata" -}}
name: {{ include "berth.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "berth.labels" . }}
{{- end }}

{{- define "berth.tlsSecret" -}}
{{- get (first .).Values.tls (printf "%sSecret" (last .)) | default (printf "%s-%s-tls" (include "berth.name" (first .)) (last .)) -}}
{{- end }}

{{- define "berth.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
