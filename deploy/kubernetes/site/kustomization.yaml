# Yours to edit. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bsiwatch
resources:
  - namespace.yaml
  - ../base
  - ../redis # leave out to use your own Redis or Redis Cluster
  - ../backup
images:
  - name: bsiwatch
    newName: bsiwatch # where you pushed it
    newTag: local
configMapGenerator:
  - name: bsiwatch
    behavior: merge
    literals:
      - BSIWATCH_WORKERS=1
secretGenerator:
  - name: bsiwatch
    envs: [.env]
  - name: bsiwatch-tls
    type: kubernetes.io/tls
    files: [tls.crt, tls.key]
