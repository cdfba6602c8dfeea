{{- if .Values.httpRoute.enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "stallage.metadata" (list . "hub") | nindent 2 }}
  annotations: {{ toJson .Values.httpRoute.annotations }}
spec:
  parentRefs: {{ toJson .Values.httpRoute.parentRefs }}
  hostnames: [{{ include "stallage.publicHost" . }}]
  rules:
    - backendRefs:
        - { name: {{ include "stallage.fullname" . }}, port: {{ .Values.service.port }} }
      # The hub ends its own calls. A gateway's timeout would drop results that are then charged.
      timeouts: { request: 0s }
{{- end }}
