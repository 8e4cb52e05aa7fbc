apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: reporter
  namespace: stackyard
  labels: {app.kubernetes.io/name: reporter}
spec:
  replicas: 2
  serviceName: reporter
  podManagementPolicy: Parallel
  # A volume can be rebuilt from the bus, and is of no use with another bus.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector:
    matchLabels: {app.kubernetes.io/name: reporter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: reporter}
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
            matchLabels: {app.kubernetes.io/name: reporter}
      containers:
        - name: reporter
          image: stackyard
          args:
            - serve
            - reporter
            - --nats=tls://nats.stackyard.svc:4222
            - --creds=/etc/stackyard/user.nk
            - --tls-ca=/etc/stackyard/ca.pem
            - --data-dir=/var/lib/stackyard
            - --listen=0.0.0.0:8080
            - --token-file=/etc/stackyard/http-token
            - --partitions=$(PARTITIONS)
            - --storage=$(STORAGE)
            - --replicas=$(REPLICAS)
            - --ordinal=$(POD_NAME)
          envFrom:
            - configMapRef: {name: streams}
          env:
            # It must equal spec.replicas. The example overlay copies it from there.
            - {name: REPLICAS, value: "2"}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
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
            requests: {cpu: "1", memory: 2Gi}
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
          secret: {secretName: reporter, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 50Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: reporter
  namespace: stackyard
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: reporter}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reporter
  namespace: stackyard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: reporter}
