{{/* Takes the `pool`, its `settings` and the `scratch` directory. */}}
{{- define "botferry.runnerEnv" -}}
- {name: BOTFERRY_POOL, value: {{ quote .pool }}}
- {name: BOTFERRY_SCRATCH, value: {{ .scratch }}}
{{- with .settings }}
- {name: BOTFERRY_SLOTS, value: "{{ int64 .slots }}"}
- {name: BOTFERRY_DRAIN, value: "{{ int64 .drainSeconds }}s"}
- {name: BOTFERRY_LEASE, value: "{{ int64 .leaseSeconds }}s"}
- {name: BOTFERRY_CACHE_BYTES, value: "{{ int64 .cacheBytes }}"}
- {name: BOTFERRY_ALLOW_WEAK_ISOLATION, value: "{{ .allowWeakIsolation }}"}
{{- with .toolsEnv }}
- {name: BOTFERRY_TOOLS_ENV, value: {{ join "," . | quote }}}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes `root`, the `pool`, its `settings` and the `suffix` of its Deployment's name. */}}
{{- define "botferry.scaler" -}}
{{- $keda := .root.Values.keda }}
{{- $scaling := .settings.autoscaling }}
{{- if not (or $keda.publishers .root.Values.monitoring.monitor) }}
{{- fail "autoscaling reads the publishers' metrics: set monitoring.monitor, or keda.publishers" }}
{{- end }}
{{- if gt (int64 $scaling.minReplicas) (int64 $scaling.maxReplicas) }}
{{- fail (printf "pool %s: autoscaling.minReplicas is above maxReplicas" .pool) }}
{{- end }}
{{- $publishers := $keda.publishers | default (printf "namespace=%q,fleet=%q,container=\"publisher\""
  .root.Release.Namespace (include "botferry.fleet" .root)) -}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "botferry.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ printf "%s-%s" .root.Release.Name .suffix | quote }}
  minReplicaCount: {{ int64 $scaling.minReplicas }}
  maxReplicaCount: {{ int64 $scaling.maxReplicas }}
  cooldownPeriod: {{ int64 $scaling.cooldownSeconds }}
  pollingInterval: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling needs keda.prometheusUrl" $keda.prometheusUrl | quote }}
        # Every publisher reports the whole fleet, and an idle pool has no series. Without a
        # publisher that reaches the run store there is no answer, and KEDA leaves the pool alone.
        # A held queue counts as one run: `rollout promote` needs a runner for it.
        query: >-
          sum(max by (state) (botferry_runs{ {{- $publishers }},pool={{ quote .pool }},state=~"queued|running"}))
          - (max(botferry_runs_blocked{ {{- $publishers }},pool={{ quote .pool }},reason="held"}) - 1 or vector(0))
          or 0 * max(botferry_fleet_mark{ {{- $publishers -}} })
        ignoreNullValues: "false"
        threshold: "{{ int64 .settings.slots }}"
        {{- with $keda.authModes }}
        authModes: {{ quote . }}
        {{- end }}
      {{- with $keda.authentication }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
