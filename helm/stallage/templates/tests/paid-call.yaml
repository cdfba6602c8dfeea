apiVersion: v1
kind: Pod
metadata:
  {{- include "stallage.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "stallage.pod" (list . .Values) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: paid-call
      {{- include "stallage.container" (list . .Values.image) | nindent 6 }}
      command:
        - sh
        - -c
        - |
          {{- .Files.Get "files/paid-call.sh" | nindent 10 }}
      env:
        - { name: STALLAGE_URL, value: {{ include "stallage.serviceUrl" . | quote }} }
        - { name: ACCOUNT, value: {{ .Values.tests.account | quote }} }
        - name: UPSTREAM_URL
          value: {{ .Values.tests.upstreamUrl | default (printf "%s/healthz" (include "stallage.publicUrl" .)) | quote }}
        - name: STALLAGE_ADMIN_KEY
          {{- include "stallage.fromSecret" (list . "STALLAGE_ADMIN_KEY") | nindent 10 }}
      resources:
        requests: { cpu: 50m, memory: 64Mi }
        limits: { memory: 256Mi }
