apiVersion: batch/v1
kind: CronJob
metadata:
  name: bsiwatch-backup
spec:
  schedule: "20 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          labels: {app.kubernetes.io/name: bsiwatch-backup}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: backup
              image: bsiwatch
              command: [sh, -ec]
              args:
                - |
                  bsiwatch backup --out "/backups/$(date -u +%Y-%m-%dT%H%M%SZ)"
                  # Only once that has worked, so the newest backup is never removed.
                  find /backups -maxdepth 1 -name "20*Z" -mtime +13 -exec rm -r {} +
              envFrom:
                - configMapRef: {name: bsiwatch}
              env:
                - name: BSIWATCH_REDIS_URL
                  valueFrom:
                    secretKeyRef: {name: bsiwatch, key: BSIWATCH_REDIS_URL}
              resources:
                requests: {cpu: 250m, memory: 512Mi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: archive, mountPath: /var/lib/bsiwatch}
                - {name: backups, mountPath: /backups}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: archive
              persistentVolumeClaim: {claimName: bsiwatch-archive}
            - name: backups
              persistentVolumeClaim: {claimName: bsiwatch-backups}
            - name: tmp
              emptyDir: {sizeLimit: 1Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: bsiwatch-restore
spec:
  # It never runs by itself: kubectl create job restore --from cronjob/bsiwatch-restore
  suspend: true
  schedule: "@yearly"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        metadata:
          labels: {app.kubernetes.io/name: bsiwatch-backup}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: restore
              image: bsiwatch
              command: [sh, -ec]
              args:
                - |
                  newest=$(printf "%s\n" /backups/20*Z/backup.json | tail -n 1)
                  bsiwatch restore "${BACKUP:-${newest%/*}}"
              envFrom:
                - configMapRef: {name: bsiwatch}
              env:
                - name: BSIWATCH_REDIS_URL
                  valueFrom:
                    secretKeyRef: {name: bsiwatch, key: BSIWATCH_REDIS_URL}
              resources:
                # It holds one primary's data at a time.
                requests: {cpu: 250m, memory: 3Gi}
                limits: {memory: 3Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: archive, mountPath: /var/lib/bsiwatch}
                - {name: backups, mountPath: /backups}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: archive
              persistentVolumeClaim: {claimName: bsiwatch-archive}
            - name: backups
              persistentVolumeClaim: {claimName: bsiwatch-backups}
            - name: tmp
              emptyDir: {sizeLimit: 1Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bsiwatch-backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
