apiVersion: apps/v1
kind: Deployment
metadata:
  name: snippets
  namespace: stackyard
  labels: {app.kubernetes.io/name: snippets, app.kubernetes.io/part-of: stackyard}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: snippets}
  template:
    metadata:
      labels: {app.kubernetes.io/name: snippets, app.kubernetes.io/part-of: stackyard}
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
      containers:
        - name: snippets
          image: stackyard
          args:
            - serve
            - runner
            - --snippets
            - --sandboxes=2
            - --nats=tls://nats.stackyard.svc:4222
            - --creds=/etc/stackyard/user.nk
            - --tls-ca=/etc/stackyard/ca.pem
            - --data-dir=/var/lib/stackyard
            - --listen=0.0.0.0:8080
            - --token-file=/etc/stackyard/http-token
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Equal and whole, so that a static CPU manager gives the timings cores of their own.
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/stackyard, readOnly: true}
            - {name: data, mountPath: /var/lib/stackyard}
      volumes:
        - name: credentials
          secret: {secretName: snippets, defaultMode: 0440}
        - name: data
          emptyDir: {sizeLimit: 100Mi}
