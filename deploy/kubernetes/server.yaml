# The secret `octet` has server.pem (for the name octet-server), server.key, ca.pem, client.token
# and worker.token.
apiVersion: v1
kind: Service
metadata:
  name: octet-server
spec:
  selector: {app.kubernetes.io/name: octet-server}
  ports:
    - {name: grpc, port: 7470}
    - {name: metrics, port: 7471}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: octet-server
spec:
  # There is one coordinator. Jobs train on while it restarts.
  replicas: 1
  serviceName: octet-server
  selector:
    matchLabels: {app.kubernetes.io/name: octet-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: octet-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: server
          image: octet
          command:
            - octet-server
            - --state-dir=/var/lib/octet
            - --listen=0.0.0.0:7470
            - --metrics-listen=0.0.0.0:7471
            - --tls-cert=/etc/octet/server.pem
            - --tls-key=/etc/octet/server.key
            - --token-file=/etc/octet/client.token
            - --worker-token-file=/etc/octet/worker.token
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: metrics, containerPort: 7471}
          # The kubelet's gRPC probe cannot speak TLS.
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: state, mountPath: /var/lib/octet}
            - {name: secrets, mountPath: /etc/octet, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: octet, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
