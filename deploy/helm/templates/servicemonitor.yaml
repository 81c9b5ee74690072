{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "llm.name" . }}
  labels:
    {{- include "llm.labels" . | nindent 4 }}
    {{- range $name, $value := .Values.serviceMonitor.labels }}
    {{ $name }}: {{ $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "llm.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
