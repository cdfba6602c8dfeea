{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- mergeOverwrite (include "stallage.metadata" (list . "metrics") | fromYaml) (pick .Values.serviceMonitor "labels") | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "stallage.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - { port: metrics, path: /metrics, interval: {{ .Values.serviceMonitor.interval }} }
{{- end }}
