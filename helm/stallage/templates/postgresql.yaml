{{- define "stallage.postgresql" -}}
args: [postgres, -c, max_connections={{ .Values.postgresql.maxConnections }}]
env:
  - { name: POSTGRES_USER, value: stallage }
  - { name: POSTGRES_DB, value: stallage }
  # Below the mount, whose root this user does not own.
  - { name: PGDATA, value: /var/lib/postgresql/data/cluster }
  - name: POSTGRES_PASSWORD
    {{- include "stallage.fromSecret" (list . "POSTGRES_PASSWORD") | nindent 4 }}
readinessProbe:
  # Over TCP, which is closed while the image sets up a new cluster.
  exec: { command: [pg_isready, --host=127.0.0.1, --username=stallage] }
  periodSeconds: 5
  timeoutSeconds: 3
volumeMounts:
  - { name: data, mountPath: /var/lib/postgresql/data }
  - { name: sockets, mountPath: /var/run/postgresql }
  - { name: tmp, mountPath: /tmp }
{{- end }}

{{- if .Values.postgresql.enabled }}
{{ include "stallage.store" (dict "root" . "name" "postgresql" "port" 5432 "container" "stallage.postgresql" "scratch" (list "sockets" "tmp")) }}
{{- end }}
