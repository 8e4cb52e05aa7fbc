# Copy this folder, and make its credentials/ as docs/kubernetes.md says.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  # Without snippet workers, leave out their Secret too.
  - ../../components/snippets
  # For nodes whose cores reach no folder that the runner sees:
  # - ../../components/core-pattern

images:
  - {name: stackyard, newName: registry.example.com/stackyard, newTag: VERSION}

replicas:
  - {name: symbolizer, count: 2}
  - {name: aggregator, count: 2}
  - {name: reporter, count: 2}

# Each workload gets its own key and no other. That of the certificate authority stays out of the cluster.
secretGenerator:
  - name: nats
    namespace: stackyard
    files: [credentials/auth.conf, credentials/ca.pem, credentials/server.pem, credentials/server-key.pem]
  - name: symbolizer
    namespace: stackyard
    files: [user.nk=credentials/symbolizer.nk, credentials/ca.pem, credentials/http-token]
  - name: aggregator
    namespace: stackyard
    files: [user.nk=credentials/aggregator.nk, credentials/ca.pem, credentials/http-token]
  - name: reporter
    namespace: stackyard
    files: [user.nk=credentials/reporter.nk, credentials/ca.pem, credentials/http-token]
  - name: snippets
    namespace: stackyard
    files: [user.nk=credentials/snippets.nk, credentials/ca.pem, credentials/http-token]
  - name: runner
    namespace: stackyard-node
    files: [user.nk=credentials/runner.nk, credentials/ca.pem, credentials/http-token]

# A replica finds its partitions from the count, so it is told that.
replacements:
  - source: {kind: StatefulSet, name: aggregator, fieldPath: spec.replicas}
    targets:
      - select: {kind: StatefulSet, name: aggregator}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=REPLICAS].value"]
  - source: {kind: StatefulSet, name: reporter, fieldPath: spec.replicas}
    targets:
      - select: {kind: StatefulSet, name: reporter}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=REPLICAS].value"]
