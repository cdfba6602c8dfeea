{{- $name := include "stallage.fullname" . }}
{{- $hub := list . "hub" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stallage.metadata" $hub | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  progressDeadlineSeconds: {{ add .Values.startupSeconds 300 }}
  selector:
    matchLabels:
      {{- include "stallage.selector" $hub | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "stallage.labels" $hub | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $mounted := print (include (print .Template.BasePath "/settings.yaml") .) (toJson .Values.manifests) }}
        {{- merge (dict "checksum/settings" (sha256sum $mounted)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "stallage.pod" (list . .Values) | nindent 6 }}
      # After the delay: 120 s for the longest call, 45 s to settle it, 5 s to answer, and 20 s to archive.
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds 190 }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.topologySpread.keys }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: {{ $.Values.topologySpread.whenUnsatisfiable }}
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "stallage.selector" $hub | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: hub
          {{- include "stallage.container" (list . .Values.image) | nindent 10 }}
          args: [serve]
          envFrom:
            - secretRef: { name: {{ include "stallage.secretName" . }} }
            - configMapRef: { name: {{ $name }}-settings }
          # Named one by one, so that a missing key stops the Pod before the hub falls back on a store of its own.
          env:
            - name: STALLAGE_SECRET
              {{- include "stallage.fromSecret" (list . "STALLAGE_SECRET") | nindent 14 }}
            - name: STALLAGE_ADMIN_KEY
              {{- include "stallage.fromSecret" (list . "STALLAGE_ADMIN_KEY") | nindent 14 }}
            {{- if .Values.redis.enabled }}
            - name: REDIS_PASSWORD
              {{- include "stallage.fromSecret" (list . "REDIS_PASSWORD") | nindent 14 }}
            - name: STALLAGE_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379
            {{- else }}
            - name: STALLAGE_REDIS_URL
              {{- include "stallage.fromSecret" (list . "STALLAGE_REDIS_URL") | nindent 14 }}
            {{- end }}
            {{- if .Values.postgresql.enabled }}
            - name: POSTGRES_PASSWORD
              {{- include "stallage.fromSecret" (list . "POSTGRES_PASSWORD") | nindent 14 }}
            - name: STALLAGE_DATABASE_URL
              value: postgres://stallage:$(POSTGRES_PASSWORD)@{{ $name }}-postgresql:5432/stallage
            {{- else }}
            - name: STALLAGE_DATABASE_URL
              {{- include "stallage.fromSecret" (list . "STALLAGE_DATABASE_URL") | nindent 14 }}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 8402 }
            - { name: metrics, containerPort: 9402 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div .Values.startupSeconds 2 }}
          # Asks nothing of the stores, so their outage restarts no Pod.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            {{- if .Values.manifests }}
            - { name: manifests, mountPath: /etc/stallage/providers, readOnly: true }
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- if .Values.manifests }}
        - name: manifests
          configMap: { name: {{ $name }}-manifests }
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
