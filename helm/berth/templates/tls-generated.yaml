{{- /* What is already in the cluster is kept. To renew a role's certificate, delete its Secret and upgrade. */}}
{{- if eq .Values.tls.source "generated" }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" (include "berth.name" .))).data }}
{{- $ca := dict }}
{{- if $kept }}
{{- $ca = buildCustomCert (get $kept "tls.crt") (get $kept "tls.key") }}
{{- else }}
{{- $ca = genCA (printf "Berth authority %s" uuidv4) 7300 }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list . "ca") | nindent 2 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
{{- range $role := list "controller" "agent" }}
{{- $data := (lookup "v1" "Secret" $.Release.Namespace (include "berth.tlsSecret" (list $ $role))).data }}
{{- if not $data }}
{{- $issued := genSignedCert (print $role ".berth") nil (list (print $role ".berth")) 1825 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list $ (print $role "-tls")) | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
