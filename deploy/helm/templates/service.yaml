apiVersion: v1
kind: Service
metadata:
  name: {{ include "llm.name" . }}
  labels: {{- include "llm.labels" . | nindent 4 }}
spec:
  selector: {{- include "llm.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: metrics, port: {{ int .Values.ports.metrics }}, targetPort: metrics}
