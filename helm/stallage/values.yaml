# README.md describes every value, and values-prod.yaml is a worked example.

# Required. The chart generates no secret; README.md lists this Secret's keys.
existingSecret: ""

# The URL in challenges, tokens and receipts, and the host of the Ingress or HTTPRoute.
publicUrl: ""

# Hub settings by the names that `stallage settings` prints, such as `fee_bps: 250`.
settings:
  # A start would print a link that makes whoever reads the log an operator.
  operator_link: false

# Services to publish at start: a manifest under each service's name.
manifests: {}

image:
  repository: stallage
  # The chart's appVersion if empty.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

replicaCount: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
topologySpread:
  keys: [topology.kubernetes.io/zone, kubernetes.io/hostname]
  whenUnsatisfiable: ScheduleAnyway

# How long a stopping replica still takes calls, while load balancers drop it.
shutdownDelaySeconds: 10
# How long a replica may take to start, which can include rebuilding the ledger store.
startupSeconds: 600

# A replica sets its memory budget by this limit. With no limit, set `settings.memory_mb`.
resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { memory: 1Gi }
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
# For every container of the chart.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

serviceAccountName: ""
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

service:
  type: ClusterIP
  port: 8402
  annotations: {}
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""
httpRoute:
  enabled: false
  parentRefs: []
  annotations: {}
networkPolicy:
  enabled: true
  # Who may call the hub; anyone if empty.
  httpFrom: []
  # Who may read the metrics, which need no key.
  metricsFrom:
    - namespaceSelector: {}
  # If set, the hub reaches only these, DNS, itself and the bundled stores.
  egress: []

redis:
  # If false, the Secret's STALLAGE_REDIS_URL names the ledger store.
  enabled: true
  image: { repository: redis, tag: 7.2.11-alpine, digest: "", pullPolicy: IfNotPresent }
  # Half the memory limit, since rewriting the log forks the server.
  maxmemory: 512mb
  storage: { size: 8Gi, className: "" }
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    runAsGroup: 1000
    fsGroup: 1000
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  nodeSelector: {}
  tolerations: []

postgresql:
  # If false, the Secret's STALLAGE_DATABASE_URL names the database.
  enabled: true
  image: { repository: postgres, tag: 17.6-alpine, digest: "", pullPolicy: IfNotPresent }
  # Each replica of the hub opens up to nine.
  maxConnections: 200
  storage: { size: 20Gi, className: "" }
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 70
    runAsGroup: 70
    fsGroup: 70
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  nodeSelector: {}
  tolerations: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  # The database's disk, such as 500Gi, for the alert on its growth. `postgresql.storage.size` if empty.
  databaseSize: ""
  labels: {}
dashboard:
  enabled: false
  labels: { grafana_dashboard: "1" }

tests:
  # The account that `helm test` makes, and then buys and sells with.
  account: helm-test
  # What it buys: a URL that answers GET with 200. The hub's own /healthz at `publicUrl` if empty.
  upstreamUrl: ""
