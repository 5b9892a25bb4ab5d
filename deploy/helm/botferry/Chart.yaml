apiVersion: v2
name: botferry
description: Botferry's publishers and runners, on your RabbitMQ, MongoDB and S3
type: application
# The first in which a disruption budget has `unhealthyPodEvictionPolicy` by default.
kubeVersion: ">=1.27.0-0"
version: 0.1.0
appVersion: 0.1.0
