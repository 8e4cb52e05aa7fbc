# In both namespaces a Pod may reach only the bus and DNS, and be reached only for its metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
  namespace: stackyard
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {stackyard-monitoring: "true"}
      ports:
        - port: 8080
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: stackyard}
          podSelector:
            matchLabels: {app.kubernetes.io/name: nats}
      ports:
        - port: 4222
    # To any address, as a node's own DNS cache is no Pod.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
  namespace: stackyard-node
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {stackyard-monitoring: "true"}
      ports:
        - port: 8080
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: stackyard}
          podSelector:
            matchLabels: {app.kubernetes.io/name: nats}
      ports:
        - port: 4222
    # To any address, as a node's own DNS cache is no Pod.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nats
  namespace: stackyard
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nats}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {stackyard-client: "true"}
      ports:
        - port: 4222
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: nats}
      ports:
        - port: 6222
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: nats}
      ports:
        - port: 6222
