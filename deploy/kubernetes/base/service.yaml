apiVersion: v1
kind: Service
metadata:
  name: bsiwatch
spec:
  selector: {app.kubernetes.io/name: bsiwatch}
  ports:
    - {name: https, port: 443, targetPort: https, appProtocol: https}
---
# For Prometheus, which must scrape each replica, and those that are not ready most of all.
apiVersion: v1
kind: Service
metadata:
  name: bsiwatch-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: bsiwatch}
  ports:
    - {name: https, port: 8000, targetPort: https}
