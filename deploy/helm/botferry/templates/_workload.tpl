{{/* What both programs read. Numbers pass through int64, or a large one would print as 1e+06. */}}
{{- define "botferry.env" -}}
- {name: BOTFERRY_LISTEN, value: "0.0.0.0:7420"}
- {name: BOTFERRY_EPOCH, value: {{ .epoch | int64 | quote }}}
- {name: BOTFERRY_AMQP_URL, valueFrom: {secretKeyRef: {{ toJson .secrets.amqpUrl }}}}
- {name: BOTFERRY_MONGO_URL, valueFrom: {secretKeyRef: {{ toJson .secrets.mongoUrl }}}}
- {name: BOTFERRY_SECRETS_KEY, valueFrom: {secretKeyRef: {{ merge (dict "optional" true) .secrets.secretsKey | toJson }}}}
- {name: BOTFERRY_SECRETS_FORMER_KEYS, valueFrom: {secretKeyRef: {{ merge (dict "optional" true) .secrets.formerSecretsKeys | toJson }}}}
- {name: BOTFERRY_S3_BUCKET, value: {{ quote .s3.bucket }}}
{{- with .s3.endpoint }}
- {name: BOTFERRY_S3_ENDPOINT, value: {{ quote . }}}
{{- end }}
- {name: AWS_REGION, value: {{ quote .s3.region }}}
- {name: AWS_EC2_METADATA_DISABLED, value: "true"}
{{- if .s3.webIdentity.roleArn }}
- {name: AWS_ROLE_ARN, value: {{ quote .s3.webIdentity.roleArn }}}
- {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /run/secrets/botferry/identity/token}
{{- else }}
- {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {{ toJson .secrets.s3AccessKeyId }}}}
- {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {{ toJson .secrets.s3SecretAccessKey }}}}
{{- end }}
{{- if or .privateCa.configMap .privateCa.secret }}
- {name: SSL_CERT_FILE, value: /etc/botferry/ca/ca.crt}
{{- /* The file alone would replace the public roots. */}}
- {name: SSL_CERT_DIR, value: /etc/ssl/certs}
{{- end }}
- {name: BOTFERRY_LOG_FORMAT, value: {{ quote .log.format }}}
{{- with .log.filter }}
- {name: BOTFERRY_LOG, value: {{ quote . }}}
{{- end }}
{{- with .otlpEndpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- end }}

{{/* What both programs mount, by the volume's name. */}}
{{- define "botferry.mounts" -}}
tmp: {path: /tmp, writable: true, source: {emptyDir: {}}}
{{- if .s3.webIdentity.roleArn }}
identity:
  path: /run/secrets/botferry/identity
  source:
    projected:
      sources:
        - serviceAccountToken: {path: token, audience: {{ quote .s3.webIdentity.audience }}}
{{- end }}
{{- with .privateCa }}
{{- if or .configMap .secret }}
ca:
  path: /etc/botferry/ca
  source:
    projected:
      sources:
        - {{ if .secret }}secret{{ else }}configMap{{ end }}:
            name: {{ or .secret .configMap | quote }}
            items: [{key: {{ quote .key }}, path: ca.crt}]
{{- end }}
{{- end }}
{{- end }}

{{/*
A Deployment and its disruption budget. Takes `root`, the `role`, the name's `suffix`, its own
`labels`, its `settings` from the values, its own `env` and `mounts`, and `graceSeconds`.
*/}}
{{- define "botferry.workload" -}}
{{- $values := .root.Values }}
{{- $settings := .settings }}
{{- $own := merge (dict "app.kubernetes.io/component" .role) (.labels | default dict) }}
{{- $metadata := include "botferry.metadata" (dict "root" .root "suffix" .suffix "labels" $own) }}
{{- $selector := merge (include "botferry.selector" .root | fromYaml) $own }}
{{- $mounts := merge (include "botferry.mounts" $values | fromYaml) .mounts }}
{{- $env := concat (include "botferry.env" $values | fromYamlArray) .env }}
{{- range $extra := $settings.env }}
{{- range $env }}
{{- if eq .name $extra.name }}
{{- fail (printf "%s cannot be in `env`: the chart sets it from another value" .name) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $settings) }}
  replicas: {{ $settings.replicas | int64 }}
  {{- end }}
  # An old pod goes only once a new one is ready, so pods below the mark never replace good ones.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $metadata).labels $settings.podLabels | toYaml | nindent 8 }}
      {{- with $settings.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $values.serviceAccount.name | default .root.Release.Name | quote }}
      automountServiceAccountToken: false
      # A Service whose name starts with botferry would add variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .graceSeconds }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- range $field, $id := $values.user }}
        {{- if $id }}
        {{ $field }}: {{ int64 $id }}
        {{- end }}
        {{- end }}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $field, $value := pick $settings "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
      containers:
        - name: {{ .role }}
          {{- $tag := $values.image.tag | default .root.Chart.AppVersion }}
          image: {{ $settings.image | default (printf "%s:%s" $values.image.repository $tag) | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          # `command` would replace the image's init.
          args: [botferry-{{ .role }}]
          env:
            {{- concat $env $settings.env | toYaml | nindent 12 }}
          ports:
            - {name: http, containerPort: 7420}
          # No probe that restarts asks /readyz: a restart cures neither an outage nor a low epoch.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- with .stopDelaySeconds }}
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote . }}]}
          {{- end }}
          resources: {{ toJson $settings.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- range $name, $mount := $mounts }}
            - {name: {{ $name }}, mountPath: {{ $mount.path }}, readOnly: {{ not $mount.writable }}}
            {{- end }}
            {{- range $settings.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $name, $mount := $mounts }}
        - {{ merge (dict "name" $name) $mount.source | toJson }}
        {{- end }}
        {{- range $settings.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $settings.maxUnavailable }}
  # A pod below the mark is never ready again, and must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
