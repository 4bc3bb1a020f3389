{{- if eq .Values.tls.source "cert-manager" }}
{{- $ca := printf "%s-ca" (include "berth.name" .) }}
{{- if not .Values.tls.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "berth.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $ca }}
  secretName: {{ $ca }}
  duration: 175200h
  # A new key would part the daemons that have the old one from those that have the new.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ include "berth.name" . }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "berth.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $ca }}}
{{- end }}
{{- range $role := list "controller" "agent" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" (list $ $role) | nindent 2 }}
spec:
  secretName: {{ include "berth.tlsSecret" (list $ $role) }}
  dnsNames: [{{ $role }}.berth]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ $.Values.tls.issuerRef | default (dict "name" $ca) | toJson }}
{{- end }}
{{- end }}
