{{- define "botferry.fleet" -}}
{{ .Values.fleet | default .Release.Name }}
{{- end }}

{{/* Selects every pod of this release. */}}
{{- define "botferry.selector" -}}
app.kubernetes.io/name: botferry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "botferry.labels" -}}
{{ include "botferry.selector" . }}
app.kubernetes.io/part-of: {{ include "botferry.fleet" . | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes `root`, and optionally a `suffix` for the name and more `labels`. */}}
{{- define "botferry.metadata" -}}
{{- $name := list .root.Release.Name .suffix | compact | join "-" }}
{{- /* A DNS label has 63 characters, and KEDA puts 9 in front. */}}
{{- if gt (len $name) 54 }}
{{- fail (printf "the name %s is over 54 characters: shorten the release's or the pool's" $name) }}
{{- end -}}
name: {{ quote $name }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (include "botferry.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}
