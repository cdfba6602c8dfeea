{{- $secrets := list "secret" "previous_secrets" "admin_key" "redis_url" "database_url" "x402_facilitator_auth" "x402_wallet_key" "stripe_key" "stripe_webhook_secret" }}
{{- $chartsOwn := list "listen" "metrics_listen" "public_url" "shutdown_delay_seconds" "providers_dir" "data_dir" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stallage.metadata" (list . "settings") | nindent 2 }}
data:
  STALLAGE_LISTEN: 0.0.0.0:8402
  STALLAGE_METRICS_LISTEN: 0.0.0.0:9402
  STALLAGE_PUBLIC_URL: {{ include "stallage.publicUrl" . | quote }}
  STALLAGE_SHUTDOWN_DELAY_SECONDS: {{ .Values.shutdownDelaySeconds | quote }}
  {{- if .Values.manifests }}
  STALLAGE_PROVIDERS_DIR: /etc/stallage/providers
  {{- end }}
  {{- range $name, $value := .Values.settings }}
  {{- if has $name $secrets }}
  {{- fail (printf "settings.%s would be readable in a ConfigMap. Put it in the Secret as STALLAGE_%s." $name (upper $name)) }}
  {{- else if has $name $chartsOwn }}
  {{- fail (printf "The chart sets settings.%s itself. See its values publicUrl, service, shutdownDelaySeconds and manifests." $name) }}
  {{- else if kindIs "slice" $value }}
  {{- $value = join "," $value }}
  {{- else if not (kindIs "string" $value) }}
  {{- /* Printed plainly, a million would be 1e+06. */}}
  {{- $value = toJson $value }}
  {{- end }}
  STALLAGE_{{ upper $name }}: {{ quote $value }}
  {{- end }}
