{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stallage.metadata" (list . "hub") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stallage.selector" (list . "hub") | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports:
        - port: http
      {{- with $policy.httpFrom }}
      from:
        {{- /* In `helm test`, the hub calls its own /healthz. */}}
        {{- range list "test" "hub" }}
        - podSelector:
            matchLabels:
              {{- include "stallage.selector" (list $ .) | nindent 14 }}
        {{- end }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with $policy.metricsFrom }}
    - ports:
        - port: metrics
      from: {{ toJson . }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    - to:
        {{- range list "hub" "redis" "postgresql" }}
        - podSelector:
            matchLabels:
              {{- include "stallage.selector" (list $ .) | nindent 14 }}
        {{- end }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
