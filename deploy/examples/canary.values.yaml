# A small second release beside the release named botferry. Give it after that release's values.
fleet: botferry
epoch: 2
# A pool with an image of its own needs its new one named too.
image:
  tag: 0.2.0

publisher:
  replicas: 1
runner:
  replicas: 1
  autoscaling: {enabled: false}

# The main release has these already. A role that trusts its ServiceAccount trusts the canary too.
serviceAccount:
  name: botferry
ingress:
  enabled: false
monitoring:
  rules: false
  dashboard: false
