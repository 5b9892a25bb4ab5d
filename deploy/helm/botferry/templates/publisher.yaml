{{- $env := list (dict "name" "BOTFERRY_ADMIN_TOKEN" "valueFrom" (dict "secretKeyRef" .Values.secrets.adminToken)) }}
{{- $mounts := dict }}
{{- $catalog := .Values.catalog.path }}
{{- with .Values.catalog.volume }}
{{- $mounts = dict "catalog" (dict "path" "/srv/bots" "source" .) }}
{{- /*
The kubelet fills these volumes with links, which a bundle may not hold. The files themselves are
behind ..data, a link that it swaps on each update, and the catalog itself may be a link.
*/}}
{{- $files := pick . "configMap" "secret" "projected" | empty | ternary "" "..data" }}
{{- $catalog = printf "/srv/bots/%s/%s" $files $catalog | clean }}
{{- end }}
{{- with $catalog }}
{{- $env = append $env (dict "name" "BOTFERRY_CATALOG" "value" .) }}
{{- end }}
{{- /* It serves on for 5 s, until the Service has dropped it, and then has 30 s for its requests. */}}
{{- include "botferry.workload" (dict
  "root" . "role" "publisher" "suffix" "publisher" "settings" .Values.publisher
  "env" $env "mounts" $mounts "stopDelaySeconds" 5 "graceSeconds" 35) }}
