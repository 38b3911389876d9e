apiVersion: apps/v1
kind: Deployment
metadata:
  name: bsiwatch
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: bsiwatch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bsiwatch}
    spec:
      automountServiceAccountToken: false
      # Or Kubernetes would set BSIWATCH_PORT to a URL, after the Service's name.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: bsiwatch}
      containers:
        - name: bsiwatch
          image: bsiwatch
          args: [serve]
          envFrom:
            - configMapRef: {name: bsiwatch}
            - secretRef: {name: bsiwatch}
          # Named, so that a pod without them does not start a Redis or make a key of its own.
          env:
            - name: BSIWATCH_REDIS_URL
              valueFrom:
                secretKeyRef: {name: bsiwatch, key: BSIWATCH_REDIS_URL}
            - name: BSIWATCH_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: bsiwatch, key: BSIWATCH_ADMIN_KEY}
          ports:
            - {name: https, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          # This one does not need Redis, so an outage of Redis restarts nothing.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          lifecycle:
            # New connections go on arriving until every node has heard that this pod is leaving.
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: archive, mountPath: /var/lib/bsiwatch}
            - {name: tls, mountPath: /etc/bsiwatch/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: archive
          persistentVolumeClaim: {claimName: bsiwatch-archive}
        - name: tls
          secret: {secretName: bsiwatch-tls, defaultMode: 288} # 0440
        - name: tmp
          emptyDir: {sizeLimit: 2Gi}
