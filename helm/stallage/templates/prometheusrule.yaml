{{- if .Values.prometheusRule.enabled }}
{{- $thisRelease := printf `namespace="%s", job="%s-metrics"` .Release.Namespace (include "stallage.fullname" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- mergeOverwrite (include "stallage.metadata" (list . "alerts") | fromYaml) (pick .Values.prometheusRule "labels") | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="stallage"` $thisRelease | fromYaml | toYaml | nindent 2 }}
{{- end }}
