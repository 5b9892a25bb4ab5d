# Every publisher reports the whole fleet, so fleet-wide gauges are joined with `max`.
# The chart's monitor adds the labels `namespace` and `fleet`. The rules work without them too.
groups:
  - name: botferry
    rules:
      - alert: BotferryFleetBelowMark
        expr: max by (namespace, fleet) (botferry_fleet_below_mark) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Every publisher, or every runner of a pool, is below the mark and takes no work.
          description: Deploy the build that you want with a higher epoch. `botferry rollout status` prints the commands.
          runbook: docs/runbook.md#botferryfleetbelowmark

      - alert: BotferryProcessesRetired
        expr: max by (namespace, fleet) (botferry_fleet_retired_processes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Processes stay below the mark. If they are a rollback, it has not taken effect.
          description: Remove them, or deploy their build with a higher epoch. `botferry rollout status` prints the commands.
          runbook: docs/runbook.md#botferryprocessesretired

      - alert: BotferryNoPublisher
        expr: >-
          max by (namespace, fleet) (max_over_time(botferry_ready{role="publisher"}[1d]))
          unless max by (namespace, fleet) (botferry_ready{role="publisher"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No publisher is ready, so launches fail.
          description: A publisher's `/readyz` says why, if one is running.
          runbook: docs/runbook.md#botferrynopublisher

      - alert: BotferryServiceDown
        expr: min by (namespace, fleet, dependency) (botferry_dependency_ready) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A process cannot reach the {{ $labels.dependency }}.
          description: Runs wait until it is back. `botferry doctor` checks each service.
          runbook: docs/runbook.md#botferryservicedown

      # Longer than a pool takes to scale up from zero.
      - alert: BotferryRunsWithoutRunner
        expr: max by (namespace, fleet, pool) (botferry_runs_blocked{reason="no_runner"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Runs are queued in pool {{ $labels.pool }}, which has no runner.
          description: Start a runner of that pool, or cancel the runs if its name is a mistake.
          runbook: docs/runbook.md#botferryrunswithoutrunner

      - alert: BotferryRunsWaitingForVersion
        expr: max by (namespace, fleet, pool) (botferry_runs_blocked{reason="version"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No runner of pool {{ $labels.pool }} reads the version of some queued runs.
          description: "`botferry rollout status` lists what is queued by version."
          runbook: docs/runbook.md#botferryrunswaitingforversion

      - alert: BotferryBacklogGrowing
        expr: >-
          max by (namespace, fleet, pool) (botferry_runs{state="queued"}) > 100
          and max by (namespace, fleet, pool) (botferry_runs{state="queued"})
          > max by (namespace, fleet, pool) (botferry_runs{state="queued"} offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The backlog of pool {{ $labels.pool }} keeps growing.
          description: Add runners or slots, or look for a hold.
          runbook: docs/runbook.md#botferrybackloggrowing

      # Runs that a hold on a bot or snapshot sets aside are in no other gauge.
      - alert: BotferryHoldForgotten
        expr: max by (namespace, fleet) (botferry_holds) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: Dispatch has been on hold for hours.
          description: "`botferry hold` lists the holds."
          runbook: docs/runbook.md#botferryholdforgotten

      - alert: BotferryDeadLetters
        expr: sum by (namespace, fleet) (increase(botferry_dead_letters_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Damaged messages went to the dead-letter queue.
          description: "`botferry dlq list` gives the reasons."
          runbook: docs/runbook.md#botferrydeadletters

      - alert: BotferryRunsParked
        expr: sum by (namespace, fleet) (increase(botferry_runs_parked_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runs were parked, and stay paused until somebody resumes them.
          description: "`botferry runs list --status paused` shows them."
          runbook: docs/runbook.md#botferryrunsparked

      # One lost runner keeps this true for 10 minutes, and needs nobody.
      - alert: BotferryRunsRecovered
        expr: sum by (namespace, fleet) (increase(botferry_recoveries_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Runners keep being lost, and their runs go to others.
          description: Look for crashes, memory limits and evictions. `botferry rollout status` counts lost leases by build.
          runbook: docs/runbook.md#botferryrunsrecovered
