# A fleet with workload identity, a private CA, two pools that scale, an Ingress and monitoring.
image:
  repository: registry.example.com/botferry
epoch: 1

s3:
  bucket: example-botferry
  region: eu-west-1
  webIdentity:
    roleArn: arn:aws:iam::111122223333:role/botferry
privateCa:
  configMap: internal-ca
catalog:
  volume:
    persistentVolumeClaim: {claimName: bots, readOnly: true}
otlpEndpoint: http://collector.monitoring:4318

runner:
  autoscaling: {enabled: true}
pools:
  default:
    autoscaling: {minReplicas: 1, maxReplicas: 20}
  builds:
    image: registry.example.com/botferry-builds:0.1.0
    slots: 2
    drainSeconds: 600
    scratch:
      emptyDir: {sizeLimit: 20Gi}
    nodeSelector: {workload: builds}

ingress:
  enabled: true
  host: botferry.example.com
  tlsSecret: botferry-tls
monitoring:
  monitor: ServiceMonitor
  rules: true
  dashboard: true
keda:
  prometheusUrl: http://prometheus-operated.monitoring:9090
