# Apart from the hub's Service, so that a load balancer never publishes the metrics.
apiVersion: v1
kind: Service
metadata:
  {{- include "stallage.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "stallage.selector" (list . "hub") | nindent 4 }}
  ports:
    - { name: metrics, port: 9402, targetPort: metrics }
