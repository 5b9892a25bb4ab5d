# Launches the catalog's bot `report` once a night, on a release named botferry.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-report
spec:
  schedule: "0 3 * * *"
  # A zone with summer time would skip or double some times.
  timeZone: Etc/UTC
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 10
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: launch
              image: botferry:0.1.0
              # A Job is named after its scheduled time, so all of its pods launch the same run.
              args: [botferry, launch, report, --idempotency-key, $(JOB_NAME)]
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
                - name: BOTFERRY_URL
                  value: http://botferry:7420
                - name: BOTFERRY_TOKEN
                  valueFrom:
                    secretKeyRef: {name: botferry, key: admin-token}
              resources:
                requests: {cpu: 10m, memory: 32Mi}
                limits: {memory: 128Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
