# A backup each night, kept for 14 days, and a job to restore one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - backup.yaml
