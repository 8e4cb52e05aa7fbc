apiVersion: v1
kind: Namespace
metadata:
  name: stackyard
  labels:
    pod-security.kubernetes.io/enforce: restricted
    # Enforcement refuses only Pods. This also tells whoever applies their workload.
    pod-security.kubernetes.io/warn: restricted
---
# hostPID, host paths and the runner's capabilities break even the baseline level.
apiVersion: v1
kind: Namespace
metadata:
  name: stackyard-node
  labels:
    pod-security.kubernetes.io/enforce: privileged
    stackyard-client: "true"
