apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "llm.name" . }}
  labels: {{- include "llm.labels" . | nindent 4 }}
data:
  Caddyfile: | {{- include "llm.caddyfile" . | nindent 4 }}
