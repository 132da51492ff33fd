# An active pod and a standby. They share the spools, and each has a state directory of its own.
# You provide the image, the ReadWriteMany claim mef-spool, and the Secret mefpub-ssh with the keys
# id_ed25519 and known_hosts.
# The status page: kubectl port-forward mefpub-0 9464, and open http://localhost:9464/.
# Once a changed ConfigMap has reached a pod: kubectl exec mefpub-0 -- sh -c 'kill -HUP 1', and so for mefpub-1.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mefpub
data:
  mefpub.toml: |
    timezone = "America/Los_Angeles"
    state = "/var/lib/mefpub"

    [engines.east]
    spool = { path = "/var/spool/mef/east", keep = "24h", expect_every = "10m" }

    [engines.west]
    spool = { path = "/var/spool/mef/west", keep = "24h", expect_every = "10m" }

    [targets.billing]
    url = "sftp://mef@billing.example.net/srv/incoming/{engine}"
    drained = true
    options = { key_file = "/secrets/id_ed25519", known_hosts = "/secrets/known_hosts" }

    [service]
    listen = "0.0.0.0:9464"
---
apiVersion: v1
kind: Service
metadata:
  name: mefpub
  labels: { app.kubernetes.io/name: mefpub }
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: mefpub }
  ports:
    - { name: metrics, port: 9464, targetPort: metrics }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mefpub
spec:
  serviceName: mefpub
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: mefpub }
  template:
    metadata:
      labels: { app.kubernetes.io/name: mefpub }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: mefpub
          image: registry.example.net/mefpub:0.1.0
          args: [run, -c, /etc/mefpub/mefpub.toml, --log-format, json]
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: 200m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/mefpub, readOnly: true }
            - { name: ssh, mountPath: /secrets, readOnly: true }
            - { name: spool, mountPath: /var/spool/mef }
            - { name: state, mountPath: /var/lib/mefpub }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: mefpub } }
        - { name: ssh, secret: { secretName: mefpub-ssh, defaultMode: 0440 } }
        - { name: spool, persistentVolumeClaim: { claimName: mef-spool } }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
