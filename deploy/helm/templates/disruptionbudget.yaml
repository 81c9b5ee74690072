apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "llm.name" . }}
  labels: {{- include "llm.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "llm.labels" . | nindent 6 }}
