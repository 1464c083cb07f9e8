apiVersion: v1
kind: Service
metadata:
  name: feedline-dispatcher
spec:
  selector:
    app.kubernetes.io/name: feedline
    app.kubernetes.io/component: dispatcher
  ports:
    - {name: grpc, port: 5050, appProtocol: grpc}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  # The name that release 0.1.0's StatefulSet gave it, so that an upgrade keeps the journal.
  name: state-feedline-dispatcher-0
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
# A StatefulSet would not replace a pod on a dead node. The volume keeps a second dispatcher off
# other nodes, and the journal's lock keeps it off this one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: feedline-dispatcher
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: feedline
      app.kubernetes.io/component: dispatcher
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        prometheus.io/scheme: https
    spec:
      # By default a pod stays on a lost node for five minutes.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      # A pipeline can read whatever is mounted here.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dispatcher
          image: feedline
          args:
            - dispatcher
            - --host=0.0.0.0
            - --port=5050
            - --http_port=8080
            - --work_dir=/var/lib/feedline
          env:
            - {name: FEEDLINE_CREDENTIALS, value: /etc/feedline}
          ports:
            - {name: grpc, containerPort: 5050}
            - {name: http, containerPort: 8080}
          # It reads its journal before it listens. A kubelet's own gRPC probe speaks no TLS.
          startupProbe:
            exec: {command: [feedline, health, "localhost:5050"]}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            exec: {command: [feedline, health, "localhost:5050"]}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            exec: {command: [feedline, health, "localhost:5050", --ready]}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/feedline}
            - {name: scratch, mountPath: /tmp}
            - {name: credentials, mountPath: /etc/feedline, readOnly: true}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: state-feedline-dispatcher-0}}
        - {name: scratch, emptyDir: {}}
        # No pod starts until you have made it: see docs/deployment.md.
        - {name: credentials, secret: {secretName: feedline-credentials}}
