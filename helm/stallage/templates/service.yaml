apiVersion: v1
kind: Service
metadata:
  {{- include "stallage.metadata" (list . "hub") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "stallage.selector" (list . "hub") | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http, appProtocol: http }
