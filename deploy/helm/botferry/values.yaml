image:
  # Build it from deploy/Dockerfile, and push it where your nodes can pull it.
  repository: botferry
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Raise it with every upgrade and every rollback. Pods below the fleet's mark never become ready.
epoch: 0

# Releases on the same services are one fleet. A canary names the main release here, and then its
# publishers answer behind that release's Service. Default: this release's name.
fleet: ""

# Where credentials are, in Secrets that you make. Runners never get the token.
secrets:
  amqpUrl: {name: botferry, key: amqp-url}
  mongoUrl: {name: botferry, key: mongo-url}
  adminToken: {name: botferry, key: admin-token}
  # These two may be absent until secrets are stored, and their key is rotated.
  secretsKey: {name: botferry, key: secrets-key}
  formerSecretsKeys: {name: botferry, key: former-secrets-keys}
  # These two are not used with s3.webIdentity.
  s3AccessKeyId: {name: botferry, key: s3-access-key-id}
  s3SecretAccessKey: {name: botferry, key: s3-secret-access-key}

s3:
  bucket: botferry
  region: us-east-1
  # A store other than Amazon's.
  endpoint: ""
  # With a role, pods exchange a token of their ServiceAccount for credentials.
  webIdentity:
    roleArn: ""
    audience: sts.amazonaws.com

# PEM certificates to trust besides the public ones, from a ConfigMap or a Secret. For MongoDB,
# also put tls=true&tlsCAFile=/etc/botferry/ca/ca.crt in its URL.
privateCa:
  configMap: ""
  secret: ""
  key: ca.crt

# Bots to launch by name, one per subdirectory.
catalog:
  # Any volume source, such as {persistentVolumeClaim: {claimName: bots}}. For a ConfigMap, give
  # each of its `items` a path such as hello/main.bot.
  volume: {}
  # The directory in that volume or, without a volume, in the image.
  path: ""

log:
  format: json
  # A `tracing` filter, such as botferry=debug.
  filter: ""

# An OTLP collector for traces, such as http://collector:4318.
otlpEndpoint: ""

serviceAccount:
  # One that exists. Default: the chart makes one, with no permissions.
  name: ""
  annotations: {}

# Set both to null where the platform assigns ids, as OpenShift does.
user:
  runAsUser: 10001
  runAsGroup: 10001

publisher:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  # Further variables and volumes, as in a pod.
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # Pods that a node drain may take at once.
  maxUnavailable: 1

# The defaults of every pool.
runner:
  # Not used with autoscaling.
  replicas: 2
  # A whole image reference, for a pool whose tools need more. See docs/toolchains.md.
  # `image.tag` does not change it, so set it at each upgrade and rollback.
  image: ""
  slots: 16
  # How long running tools may go on after SIGTERM. The pod's grace period is 10 s longer.
  drainSeconds: 20
  leaseSeconds: 15
  cacheBytes: 1073741824
  # Start on a node whose kernel cannot confine tools fully: before Linux 6.12.
  allowWeakIsolation: false
  # The volume for workspaces and the cache. Each slot can hold a workspace of 2 GiB.
  scratch: {}
  # Names from `env` that tools get too.
  toolsEnv: []
  # Needs KEDA, and `keda.prometheusUrl`.
  autoscaling:
    enabled: false
    minReplicas: 0
    maxReplicas: 10
    # How long a pool is idle before its last runner goes.
    cooldownSeconds: 300
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  env: []
  volumes: []
  # Mount credentials under /run/secrets, which tools cannot read.
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  maxUnavailable: 1

# One Deployment each. A pool overrides any part of `runner`. `default: null` removes that pool.
pools:
  default: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # Default: the controller's own certificate. Every request carries the token.
  tlsSecret: ""
  annotations: {}

networkPolicy:
  enabled: true
  # Peers that may reach the API, the probes and the metrics. Default: all.
  from: []
  # Where pods, and so tools, may connect. Default: anywhere but the clouds' metadata endpoints.
  egress:
    # Some clusters serve DNS on a link-local address.
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        # Some network plug-ins never match a pod with an ipBlock.
        - namespaceSelector: {}
        - ipBlock:
            cidr: 0.0.0.0/0
            # Link-local, then Alibaba's and Azure's own.
            except: [169.254.0.0/16, 100.100.100.200/32, 168.63.129.16/32]
        - ipBlock:
            cidr: "::/0"
            # Link-local, then Amazon's and Google's own.
            except: ["fe80::/10", "fd00:ec2::/32", "fd20:ce::254/128"]

monitoring:
  # For the Prometheus operator: ServiceMonitor or PodMonitor.
  monitor: ""
  interval: 15s
  # The alerts, as a PrometheusRule.
  rules: false
  # Labels by which your Prometheus selects the monitor and the rules.
  labels: {}
  # The dashboard, as a ConfigMap for Grafana's sidecar.
  dashboard: false
  dashboardLabels:
    grafana_dashboard: "1"

keda:
  prometheusUrl: ""
  # Label matchers for the fleet's publishers, if Prometheus does not find them by `monitoring.monitor`.
  publishers: ""
  # A KEDA TriggerAuthentication, if Prometheus needs one, and its modes, such as bearer.
  authentication: ""
  authModes: ""
