{{- define "stallage.redis" -}}
args:
  - redis-server
  - --dir
  - /data
  - --requirepass
  - $(REDISCLI_AUTH)
  - --appendonly
  - "yes"
  - --appendfsync
  - always
  - --save
  - ""
  - --maxmemory
  - {{ .Values.redis.maxmemory | quote }}
  - --maxmemory-policy
  - noeviction
env:
  - name: REDISCLI_AUTH
    {{- include "stallage.fromSecret" (list . "REDIS_PASSWORD") | nindent 4 }}
readinessProbe:
  exec: { command: [redis-cli, -e, ping] }
  periodSeconds: 5
  timeoutSeconds: 3
volumeMounts:
  - { name: data, mountPath: /data }
{{- end }}

{{- if .Values.redis.enabled }}
{{ include "stallage.store" (dict "root" . "name" "redis" "port" 6379 "container" "stallage.redis") }}
{{- end }}
