{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "an Ingress needs ingress.host" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "botferry.metadata" (dict "root" $) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          # The probes and /metrics need no token, so they stay inside the cluster.
          {{- range $path, $type := dict "/" "Exact" "/api" "Prefix" "/console" "Prefix" }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend:
              service:
                name: {{ quote $.Release.Name }}
                port: {name: http}
          {{- end }}
{{- end }}
{{- end }}
