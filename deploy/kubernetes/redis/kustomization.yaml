# One durable Redis. While its pod moves to another node, nothing is taken and nothing is lost.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - redis.yaml
configMapGenerator:
  - name: bsiwatch-redis
    files: [redis.conf]
