{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "botferry.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "botferry.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # One port only, so that a server that a tool starts stays within its pod.
  ingress:
    - ports: [{protocol: TCP, port: 7420}]
      {{- with .Values.networkPolicy.from }}
      from: {{ toJson . }}
      {{- end }}
  egress:
    {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
{{- end }}
