apiVersion: apps/v1
kind: Deployment
metadata:
  name: symbolizer
  namespace: stackyard
  labels: {app.kubernetes.io/name: symbolizer}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: symbolizer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: symbolizer}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: symbolizer}
      containers:
        - name: symbolizer
          image: stackyard
          args:
            - serve
            - symbolizer
            - --nats=tls://nats.stackyard.svc:4222
            - --creds=/etc/stackyard/user.nk
            - --tls-ca=/etc/stackyard/ca.pem
            - --data-dir=/var/lib/stackyard
            - --listen=0.0.0.0:8080
            - --token-file=/etc/stackyard/http-token
            - --partitions=$(PARTITIONS)
            - --storage=$(STORAGE)
          envFrom:
            - configMapRef: {name: streams}
          env:
            - {name: STACKYARD_CACHE_MB, value: "8192"}
            - {name: GOMEMLIMIT, value: 3GiB}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 20Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/stackyard, readOnly: true}
            - {name: data, mountPath: /var/lib/stackyard}
      volumes:
        - name: credentials
          secret: {secretName: symbolizer, defaultMode: 0440}
        # Only a cache. It has room for files that are on their way in.
        - name: data
          emptyDir: {sizeLimit: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: symbolizer
  namespace: stackyard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: symbolizer}
