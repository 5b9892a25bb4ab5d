# The part of each operator's schema that the chart uses, by API version and kind.
keda.sh/v1alpha1:
  ScaledObject:
    type: object
    required: [scaleTargetRef, triggers]
    properties:
      scaleTargetRef: &reference
        type: object
        required: [name]
        properties:
          name: &text {type: string}
      minReplicaCount: &count {type: integer, minimum: 0}
      maxReplicaCount: *count
      cooldownPeriod: *count
      pollingInterval: *count
      triggers:
        type: array
        items:
          type: object
          required: [type, metadata]
          properties:
            type: *text
            metadata: &texts {type: object, additionalProperties: *text}
            authenticationRef: *reference

monitoring.coreos.com/v1:
  ServiceMonitor:
    type: object
    required: [selector, endpoints]
    properties:
      jobLabel: *text
      selector: &selector
        type: object
        properties: {matchLabels: *texts}
      endpoints: &endpoints
        type: array
        items:
          type: object
          properties:
            port: *text
            interval: *text
            relabelings:
              type: array
              items:
                type: object
                properties: {action: *text, targetLabel: *text, replacement: *text}
  PodMonitor:
    type: object
    required: [selector, podMetricsEndpoints]
    properties: {jobLabel: *text, selector: *selector, podMetricsEndpoints: *endpoints}
  PrometheusRule:
    type: object
    properties:
      groups:
        type: array
        items:
          type: object
          required: [name]
          properties:
            name: *text
            interval: *text
            rules:
              type: array
              items:
                type: object
                required: [expr]
                properties:
                  {alert: *text, record: *text, expr: *text, for: *text, labels: *texts, annotations: *texts}
