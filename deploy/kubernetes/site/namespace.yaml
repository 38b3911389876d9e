apiVersion: v1
kind: Namespace
metadata:
  name: bsiwatch
  labels:
    pod-security.kubernetes.io/enforce: restricted
