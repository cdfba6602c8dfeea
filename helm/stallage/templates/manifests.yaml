{{- if .Values.manifests }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stallage.metadata" (list . "manifests") | nindent 2 }}
data:
  {{- range $name, $manifest := .Values.manifests }}
  {{- if kindIs "string" $manifest }}
  {{ $name }}.yaml: {{ toJson $manifest }}
  {{- else }}
  {{ $name }}.json: {{ set (deepCopy $manifest) "name" ($manifest.name | default $name) | toJson | toJson }}
  {{- end }}
  {{- end }}
{{- end }}
