{{- with .Values.monitoring }}
{{- if .monitor }}
{{- $byService := eq .monitor "ServiceMonitor" }}
{{- $metrics := dict "app.kubernetes.io/component" "metrics" }}
{{- $selector := include "botferry.selector" $ | fromYaml }}
{{- if $byService }}
apiVersion: v1
kind: Service
metadata:
  {{- include "botferry.metadata" (dict "root" $ "suffix" "metrics" "labels" $metrics) | nindent 2 }}
spec:
  clusterIP: None
  # Pods that are not ready are those that the alerts are about.
  publishNotReadyAddresses: true
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 7420, targetPort: http}
{{- $selector = merge $selector $metrics }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ .monitor }}
metadata:
  {{- include "botferry.metadata" (dict "root" $ "labels" .labels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{ toJson $selector }}
  {{ ternary "endpoints" "podMetricsEndpoints" $byService }}:
    - port: http
      interval: {{ quote .interval }}
      relabelings:
        - {action: replace, targetLabel: fleet, replacement: {{ include "botferry.fleet" $ | quote }}}
{{- end }}
{{- end }}
