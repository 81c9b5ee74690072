# Build the image from xcaddy.Dockerfile, and push it to your own registry.
image:
  repository: caddy-llm-failover
  tag: latest
  pullPolicy: Always
imagePullSecrets: []
replicaCount: 3

# The contents of the llm_failover block. Required: example-values.yaml has one.
config: ""
# The contents of the llm_proxy block, such as classify rules.
proxy: ""

# A Secret whose entries become files. Name one in config as {file./keys/NAME}.
# A changed Secret takes effect with no restart.
keys:
  secretName: ""
  mountPath: /keys

# A pod that is told to stop fails readiness, serves on for delaySeconds,
# and then gives its requests graceSeconds to finish.
shutdown:
  delaySeconds: 10
  graceSeconds: 600

# For workload identity, annotate the service account:
#   AWS:    eks.amazonaws.com/role-arn
#   Google: iam.gke.io/gcp-service-account
#   Azure:  azure.workload.identity/client-id, and the pod label azure.workload.identity/use: "true"
serviceAccount:
  annotations: {}
podLabels: {}
podAnnotations: {}

# The address to listen on; empty means all. The admin API always stays on loopback.
bind: ""
ports:
  http: 8080
  metrics: 9090
  admin: 2019

# The address of an OTLP collector, such as http://collector:4317. Empty turns tracing off.
otlpEndpoint: ""

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

disruptionBudget:
  maxUnavailable: 1

# The limit leaves room for the default max_memory of 1GiB.
resources:
  requests:
    cpu: 500m
    memory: 512Mi
  limits:
    memory: 3Gi
env: []
nodeSelector: {}
tolerations: []
