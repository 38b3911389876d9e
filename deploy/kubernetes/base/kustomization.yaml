# The service's replicas. An overlay, such as ../site, adds the secrets and names the image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - archive.yaml
  - disruption-budget.yaml
  - network-policy.yaml
configMapGenerator:
  - name: bsiwatch
    literals:
      - BSIWATCH_TLS_CERT=/etc/bsiwatch/tls/tls.crt
      - BSIWATCH_TLS_KEY=/etc/bsiwatch/tls/tls.key
