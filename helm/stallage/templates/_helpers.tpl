{{- define "stallage.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{/* Short enough for "-postgresql" and the hash that a StatefulSet adds to a label. */}}
{{- define "stallage.fullname" -}}
{{- $name := include "stallage.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 41 | trimSuffix "-" }}
{{- end }}

{{/* The next three take a list: the root context and a component. */}}
{{- define "stallage.selector" -}}
app.kubernetes.io/name: {{ include "stallage.name" (first .) | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "stallage.labels" -}}
{{- $root := first . -}}
{{ include "stallage.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "stallage.metadata" -}}
name: {{ include "stallage.fullname" (first .) }}{{ if ne (last .) "hub" }}-{{ last . }}{{ end }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "stallage.labels" . | nindent 2 }}
{{- end }}

{{/* What every container has. Takes the root context and an image's values. */}}
{{- define "stallage.container" -}}
{{- $root := first . }}
{{- $image := last . -}}
image: "{{ $image.repository }}:{{ $image.tag | default $root.Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{ toJson $root.Values.securityContext }}
{{- end }}

{{/* What every Pod has. Takes the root context and the values that place the Pod. */}}
{{- define "stallage.pod" -}}
{{- $values := (first .).Values }}
{{- $own := last . -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{ toJson $own.podSecurityContext }}
{{- range $field, $value := merge (pick $values "imagePullSecrets" "serviceAccountName" "priorityClassName") (pick $own "nodeSelector" "tolerations") }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "stallage.secretName" -}}
{{- if not .Values.existingSecret }}
{{- fail (printf `

Set existingSecret. The chart generates no secret, because a changed one would lock the hub out of its data.

  kubectl create secret generic stallage --namespace %s \
    --from-literal=STALLAGE_SECRET=$(openssl rand -hex 32) \
    --from-literal=STALLAGE_ADMIN_KEY=$(openssl rand -hex 32) \
    --from-literal=REDIS_PASSWORD=$(openssl rand -hex 32) \
    --from-literal=POSTGRES_PASSWORD=$(openssl rand -hex 32)

Then add: --set existingSecret=stallage` .Release.Namespace) }}
{{- end }}
{{- .Values.existingSecret | quote }}
{{- end }}

{{/* The source of a variable. Takes the root context and a key of the Secret. */}}
{{- define "stallage.fromSecret" -}}
valueFrom:
  secretKeyRef: { name: {{ include "stallage.secretName" (first .) }}, key: {{ last . }} }
{{- end }}

{{- define "stallage.serviceUrl" -}}
http://{{ include "stallage.fullname" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end }}

{{- define "stallage.publicUrl" -}}
{{ .Values.publicUrl | trimSuffix "/" | default (include "stallage.serviceUrl" .) }}
{{- end }}

{{- define "stallage.publicHost" -}}
{{- $url := required "Set publicUrl, such as https://hub.example.com: the route takes its host from it." .Values.publicUrl }}
{{- (urlParse $url).hostname | quote }}
{{- end }}
