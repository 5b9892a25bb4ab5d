{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "botferry.metadata" (dict "root" . "suffix" "dashboard" "labels" .Values.monitoring.dashboardLabels) | nindent 2 }}
data:
  botferry.json: {{ .Files.Get "files/dashboard.json" | required "files/dashboard.json is missing" | toJson }}
{{- end }}
