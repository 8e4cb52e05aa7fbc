# An overlay supplies the image and the Secrets. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - nats.yaml
  - symbolizer.yaml
  - aggregator.yaml
  - reporter.yaml
  - runner.yaml
  - network.yaml
configMapGenerator:
  - name: nats
    namespace: stackyard
    files: [nats.conf]
  # These count only once, when the first service to start makes the streams.
  - name: streams
    namespace: stackyard
    literals: [PARTITIONS=16, STORAGE=200GiB]
labels:
  - pairs: {app.kubernetes.io/part-of: stackyard}
    includeTemplates: true
