# In: only from namespaces labelled bsiwatch-client=true.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bsiwatch-in
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: bsiwatch}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {bsiwatch-client: "true"}
      ports:
        - {port: 8000}
---
# Out: only to DNS and to Redis. Add a policy for an identity provider, a webhook or another Redis.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bsiwatch-out
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [bsiwatch, bsiwatch-backup]}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: bsiwatch-redis}
      ports:
        - {port: 6379}
