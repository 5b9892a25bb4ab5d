apiVersion: v1
kind: Service
metadata:
  {{- include "botferry.metadata" (dict "root" .) | nindent 2 }}
spec:
  # The whole fleet's publishers: once a canary is promoted, only its own are ready.
  selector:
    app.kubernetes.io/name: botferry
    app.kubernetes.io/part-of: {{ include "botferry.fleet" . | quote }}
    app.kubernetes.io/component: publisher
  ports:
    - {name: http, port: 7420, targetPort: http}
