# Has the kernel of each node send all cores to its runner, for as long as that runs.
# A node has one core_pattern, so systemd-coredump and the like get none meanwhile.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: runner}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --take-core-pattern
  # A container's own /proc/sys is read-only. Root may write the node's file with no capability.
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: runner, namespace: stackyard-node}
      spec:
        template:
          spec:
            containers:
              - name: runner
                volumeMounts:
                  - {name: core-pattern, mountPath: /host/proc/sys/kernel/core_pattern}
                  - {name: own-cores, mountPath: /host/var/lib/stackyard-cores}
            volumes:
              - name: core-pattern
                hostPath: {path: /proc/sys/kernel/core_pattern, type: File}
              - name: own-cores
                hostPath: {path: /var/lib/stackyard-cores, type: DirectoryOrCreate}
