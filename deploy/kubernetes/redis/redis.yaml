apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bsiwatch-redis
spec:
  serviceName: bsiwatch-redis
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: bsiwatch-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bsiwatch-redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.2-bookworm
          args:
            - redis-server
            - /etc/redis/redis.conf
            - --maxmemory
            - 2gb
            - --requirepass
            - $(REDISCLI_AUTH)
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: bsiwatch, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          # No liveness probe: it could cut short the replay of the append-only file, for ever.
          readinessProbe:
            exec: {command: [sh, -c, redis-cli ping | grep -q PONG]}
            periodSeconds: 5
            timeoutSeconds: 3
          # Twice --maxmemory, since a rewrite or a backup forks it.
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/redis, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: bsiwatch-redis}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: bsiwatch-redis
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: bsiwatch-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bsiwatch-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: bsiwatch-redis}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [bsiwatch, bsiwatch-backup]}
      ports:
        - {port: 6379}
