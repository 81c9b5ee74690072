apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "llm.name" . }}
  labels: {{- include "llm.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
# The proxy never calls the Kubernetes API. Workload identity mounts a token of its own.
automountServiceAccountToken: false
