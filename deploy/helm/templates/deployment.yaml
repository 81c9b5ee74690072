apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "llm.name" . }}
  labels: {{- include "llm.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels: {{- include "llm.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "llm.labels" . | nindent 8 }}
        {{- range $name, $value := .Values.podLabels }}
        {{ $name }}: {{ $value | quote }}
        {{- end }}
      annotations:
        checksum/caddyfile: {{ include "llm.caddyfile" . | sha256sum }}
        {{- range $name, $value := .Values.podAnnotations }}
        {{ $name }}: {{ $value | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "llm.name" . }}
      # The last 10 s are for sending errors to what is left, and for saving spend.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.graceSeconds 10 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "llm.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: caddy
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [caddy, run, --config, /etc/caddy/Caddyfile]
          env:
            - {name: XDG_DATA_HOME, value: /data}
            - {name: XDG_CONFIG_HOME, value: /data}
            - {name: CADDY_ADMIN, value: "localhost:{{ int .Values.ports.admin }}"}
            {{- with .Values.otlpEndpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: grpc}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ int .Values.ports.http }}}
            - {name: metrics, containerPort: {{ int .Values.ports.metrics }}}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            tcpSocket: {port: http}
            periodSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # xcaddy's image gives the binary this capability, and it cannot start without.
              add: [NET_BIND_SERVICE]
          volumeMounts:
            - {name: config, mountPath: /etc/caddy, readOnly: true}
            - {name: data, mountPath: /data}
            {{- if .Values.keys.secretName }}
            - {name: keys, mountPath: {{ quote .Values.keys.mountPath }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "llm.name" . }}
        - name: data
          emptyDir: {}
        {{- with .Values.keys.secretName }}
        - name: keys
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
        {{- end }}
