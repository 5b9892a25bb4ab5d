{{- range $pool, $overrides := .Values.pools }}
{{- if kindIs "map" $overrides }}
{{- $settings := mergeOverwrite (deepCopy $.Values.runner) $overrides }}
{{- $suffix := printf "runner-%s" $pool }}
{{- $scratch := dict "path" "/var/lib/botferry" "writable" true "source" ($settings.scratch | default (dict "emptyDir" dict)) }}
{{- include "botferry.workload" (dict
  "root" $ "role" "runner" "suffix" $suffix "labels" (dict "botferry/pool" $pool) "settings" $settings
  "env" (include "botferry.runnerEnv" (dict "pool" $pool "settings" $settings "scratch" $scratch.path) | fromYamlArray)
  "mounts" (dict "scratch" $scratch) "graceSeconds" (add $settings.drainSeconds 10)) }}
{{- if $settings.autoscaling.enabled }}
{{ include "botferry.scaler" (dict "root" $ "pool" $pool "suffix" $suffix "settings" $settings) }}
{{- end }}
{{- end }}
{{- end }}
