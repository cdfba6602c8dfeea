# A public hub on managed stores. Replace the names and ranges with your own.
# Its Secret holds STALLAGE_SECRET, STALLAGE_ADMIN_KEY, STALLAGE_REDIS_URL and STALLAGE_DATABASE_URL.
existingSecret: stallage
publicUrl: https://hub.example.com

image:
  repository: registry.example.com/stallage

settings:
  fee_bps: 250
  # The range of the ingress controller's Pods.
  trusted_proxies: [10.42.0.0/16]
  redis_ca_file: /etc/store-authority/ca.crt

redis:
  enabled: false
postgresql:
  enabled: false
extraVolumes:
  - name: store-authority
    configMap: { name: store-authority }
extraVolumeMounts:
  - { name: store-authority, mountPath: /etc/store-authority, readOnly: true }

autoscaling:
  enabled: true
  minReplicas: 3
resources:
  requests: { cpu: "1", memory: 512Mi }
  limits: { memory: 2Gi }

ingress:
  enabled: true
  className: traefik
  tlsSecret: hub-tls
networkPolicy:
  httpFrom:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: traefik }
  metricsFrom:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

serviceMonitor:
  enabled: true
prometheusRule:
  enabled: true
  databaseSize: 500Gi
dashboard:
  enabled: true
