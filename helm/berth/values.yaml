image:
  # Build it from deploy/Dockerfile, and push it where the cluster can pull it.
  repository: berth
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The cluster definition. A change is applied by `helm upgrade`. Check it first with `berth check`.
slurmConf: |
  ClusterName=berth
  TimeZone=UTC
  SelectTypeParameters=CR_Core_Memory
  ReturnToService=1
  # Agents that are not listed register with the resources that they detect.
  MaxNodeCount=1024
  PartitionName=batch Nodes=ALL Default=YES

# Files beside slurm.conf in /etc/berth/conf, by name: gres.conf, includes, and executable hooks.
extraFiles: {}

clusterDomain: cluster.local
# text or json.
logFormat: json

tls:
  # generated: by the chart, once. existing: in the two Secrets named below. cert-manager: by cert-manager.
  source: generated
  # Each holds ca.crt, tls.crt and tls.key, as `berth init` writes them.
  controllerSecret: ""
  agentSecret: ""
  # For cert-manager. When empty, the chart makes a CA for this release alone. Whoever can get a certificate from the
  # issuer can act as root on the cluster.
  issuerRef: {}

controller:
  # 1, 3, 5 or 7.
  replicas: 3
  # Keeps the pods and their volumes, but runs no controller in them: for restoring a backup.
  maintenance: false
  # required: one controller per Kubernetes node. preferred: so too, where there are enough nodes.
  antiAffinity: preferred
  storage:
    size: 20Gi
    # The default class when empty. Every commit waits for an fsync, so choose a fast one.
    className: ""
  # One Service for each controller, for agents outside Kubernetes.
  expose:
    enabled: false
    # LoadBalancer or NodePort.
    type: LoadBalancer
    # With NodePort: controller N listens on this port + N. Kubernetes picks the ports when it is 0.
    firstNodePort: 0
    sourceRanges: []
    annotations: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Runs jobs on every Kubernetes node that it selects. Jobs run in its container, and end with its pod.
agent:
  enabled: true
  # An image with your software and users, built on Berth's. Berth's own when empty.
  image: ""
  # Without it the agent cannot make control groups, so jobs are not held to their memory, CPUs and GPUs.
  privileged: true
  # The spool is in a directory under this one that is named after the namespace and the release.
  spoolHostPath: /var/lib/berth
  resources: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  extraEnv: []
  # Shared file systems go here, and in login.
  extraVolumes: []
  extraVolumeMounts: []

# A pod to run commands in, with `kubectl exec`.
login:
  enabled: true
  # As agent.image when empty.
  image: ""
  resources: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

tracing:
  # An OTLP/HTTP collector, such as http://collector:4318. With jaeger.enabled it defaults to that Jaeger.
  endpoint: ""

# A single Jaeger that keeps traces in memory, for a first look.
jaeger:
  enabled: false
  image: jaegertracing/jaeger:2.10.0
  resources: {}

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers, beside the release's own pods, that may reach the controllers' and agents' TLS ports.
  clusterFrom: []
  # Peers that may read /metrics. Any pod in any namespace by default.
  metricsFrom:
    - namespaceSelector: {}
