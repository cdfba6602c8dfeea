{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- mergeOverwrite (include "stallage.metadata" (list . "dashboard") | fromYaml) (pick .Values.dashboard "labels") | toYaml | nindent 2 }}
data:
  stallage.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
