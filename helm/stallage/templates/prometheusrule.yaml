{{- if .Values.prometheusRule.enabled }}
{{- $thisRelease := printf `namespace="%s", job="%s-metrics"` .Release.Namespace (include "stallage.fullname" .) }}
{{- $disk := .Values.prometheusRule.databaseSize | default .Values.postgresql.storage.size }}
{{- $units := dict "M" "1e6" "G" "1e9" "T" "1e12" "Mi" "2^20" "Gi" "2^30" "Ti" "2^40" }}
{{- $unit := get $units (regexFind "[^0-9.].*" $disk) }}
{{- $diskBytes := printf "%s * %s" (regexFind "^[0-9.]+" $disk) $unit }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- mergeOverwrite (include "stallage.metadata" (list . "alerts") | fromYaml) (pick .Values.prometheusRule "labels") | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `job="stallage"` $thisRelease | replace "20 * 2^30" $diskBytes | fromYaml | toYaml | nindent 2 }}
{{- end }}
