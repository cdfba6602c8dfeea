{{/*
A bundled store: one Pod, its volume, and who may reach it.
Takes `root`, `name` (also the key of its values), `port`, `container` (a template's name) and `scratch` (volume names).
*/}}
{{- define "stallage.store" -}}
{{- $values := get .root.Values .name }}
{{- $self := list .root .name -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "stallage.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "stallage.selector" $self | nindent 4 }}
  ports:
    - { name: {{ .name }}, port: {{ .port }}, targetPort: {{ .name }} }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "stallage.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ include "stallage.fullname" .root }}-{{ .name }}
  replicas: 1
  selector:
    matchLabels:
      {{- include "stallage.selector" $self | nindent 6 }}
  template:
    metadata:
      # No version here, so that upgrading the hub does not restart its stores.
      labels:
        {{- include "stallage.selector" $self | nindent 8 }}
    spec:
      {{- include "stallage.pod" (list .root $values) | nindent 6 }}
      containers:
        - name: {{ .name }}
          {{- include "stallage.container" (list .root $values.image) | nindent 10 }}
          ports:
            - { name: {{ .name }}, containerPort: {{ .port }} }
          resources: {{ toJson $values.resources }}
          {{- include .container .root | nindent 10 }}
      {{- with .scratch }}
      volumes:
        {{- range . }}
        - { name: {{ . }}, emptyDir: {} }
        {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $values.storage.size }} }
{{- if .root.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stallage.metadata" $self | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stallage.selector" $self | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ .port }}
      from:
        - podSelector:
            matchLabels:
              {{- include "stallage.selector" (list .root "hub") | nindent 14 }}
{{- end }}
{{- end }}
