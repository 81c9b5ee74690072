{{- define "llm.name" -}}
{{ .Release.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "llm.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "llm.caddyfile" -}}
{{- $config := required "config is empty; give it the contents of an llm_failover block, as in example-values.yaml" .Values.config }}
{{- $alone := not (regexMatch "(?m)^\\s*store\\s+redis\\s" $config) }}
{{- if and $alone (gt (int .Values.replicaCount) 1) (regexMatch "(?m)^\\s*capacity\\s" $config) }}
{{- fail "config has a capacity, all of which each pod would take; add store redis URL" }}
{{- end }}
{{- if and $alone (regexMatch "(?m)^\\s*(async|budget|rate_limit)\\s" $config) }}
{{- fail "config has jobs, budgets or rate limits, which a pod would lose when it stops; add store redis URL" }}
{{- end -}}
{
  admin localhost:{{ int .Values.ports.admin }}
  persist_config off
  {{- with .Values.bind }}
  default_bind {{ . }}
  {{- end }}
  shutdown_delay {{ int .Values.shutdown.delaySeconds }}s
  grace_period {{ int .Values.shutdown.graceSeconds }}s
  llm_failover {
    {{- $config | trim | nindent 4 }}
  }
}

http://:{{ int .Values.ports.http }} {
  {{- if .Values.otlpEndpoint }}
  @traced not path /ready
  tracing @traced
  {{- end }}
  llm_health /ready
  llm_proxy {
    {{- .Values.proxy | trim | nindent 4 }}
  }
}

http://:{{ int .Values.ports.metrics }} {
  metrics /metrics
}
{{- end }}
