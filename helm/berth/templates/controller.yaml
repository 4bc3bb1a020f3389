{{- $name := printf "%s-controller" (include "berth.name" .) }}
{{- $component := list . "controller" }}
{{- $values := .Values.controller }}
{{- $pod := list . $values }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- if le (mul 2 $values.replicas) (int .spec.replicas) }}
{{- fail (printf "controller.replicas: %d of the present %d controllers are no majority, so the cluster would stop; first run `berth members remove` for those that go, and `kubectl scale` the StatefulSet" (int $values.replicas) (int .spec.replicas)) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "berth.metadata" $component | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $values.replicas }}
  # A new cluster forms only when all its first members answer.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "berth.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.selector" $component | nindent 8 }}
      annotations:
        {{- $checksum := list .Values.slurmConf .Values.extraFiles | toJson | sha256sum }}
        {{- merge (dict "checksum/conf" $checksum) $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "berth.placement" $pod | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 64030
        runAsGroup: 64030
        fsGroup: 64030
        fsGroupChangePolicy: OnRootMismatch
      affinity:
        podAntiAffinity:
          {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "berth.selector" $component | fromYaml)) }}
          {{- if eq $values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $apart }}]
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {{ toJson $apart }}}
          {{- end }}
      containers:
        - name: controller
          image: {{ include "berth.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: {{ $values.maintenance | ternary (list "sh" "-c" "trap exit TERM; sleep infinity & wait") (list "berth-controller") | toJson }}
          envFrom:
            - configMapRef: {name: {{ $name }}}
          env:
            - {name: BERTH_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: BERTH_LISTEN, value: "0.0.0.0:6817"}
            - {name: BERTH_HTTP_LISTEN, value: "0.0.0.0:6820"}
            - {name: BERTH_DATA_DIR, value: /var/lib/berth/data}
            - {name: BERTH_CONF, value: /etc/berth/conf/slurm.conf}
            {{- include "berth.env" $pod | nindent 12 }}
          ports:
            - {name: cluster, containerPort: 6817}
            - {name: http, containerPort: 6820}
          {{- if not $values.maintenance }}
          # Replaying the log after a crash can take a while.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- end }}
          resources: {{ toJson $values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- include "berth.lockedDown" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/berth}
            {{- include "berth.mounts" $pod | nindent 12 }}
      volumes: {{- include "berth.volumes" (append $component $values) | nindent 8 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $values.storage.size }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $component | nindent 2 }}
spec:
  clusterIP: None
  # Controllers must find each other before any of them can be ready.
  publishNotReadyAddresses: true
  selector: {{- include "berth.selector" $component | nindent 4 }}
  ports:
    - {name: cluster, port: 6817}
    - {name: http, port: 6820}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" $component | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "berth.selector" $component | nindent 6 }}
