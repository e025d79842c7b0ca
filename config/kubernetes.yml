# Two daemons that share the work. Set the image and the policies, then: kubectl apply -f kubernetes.yml
apiVersion: v1
kind: ConfigMap
metadata:
  name: retentiond
data:
  retentiond.toml: |
    [mongodb]
    uri_file = "secrets/mongodb-uri"

    [daemon]
    listen = "0.0.0.0:9478"
    token_file = "secrets/token"
    log_format = "json"
    watch = true

    # Both daemons need the same archive, and a pod's own disk goes with the pod.
    [archives.cold]
    url = "s3://company-archive/mongodb"

    [archives.cold.options]
    region = "eu-west-1"
    access_key_id_file = "secrets/s3-key-id"
    secret_access_key_file = "secrets/s3-secret"

    [[policy]]
    name = "events"
    collections = ["shop.events"]
    expiry = "managed"
    time_field = "createdAt"
    retain = "90d"
    archive = "cold"
    delete = false
---
# It has no values here, so that applying this file never overwrites them. Create it first, from four files:
#   kubectl create secret generic retentiond \
#     --from-file=mongodb-uri --from-file=token --from-file=s3-key-id --from-file=s3-secret
# The token opens the pages: openssl rand -hex 24
apiVersion: v1
kind: Secret
metadata:
  name: retentiond
type: Opaque
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: retentiond
spec:
  replicas: 2
  selector:
    matchLabels: {app: retentiond}
  template:
    metadata:
      labels: {app: retentiond}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: retentiond}
      containers:
        - name: retentiond
          image: retentiond:0.1.0
          ports:
            - {name: http, containerPort: 9478}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # With a subPath, the pod would never see an edit.
            - {name: config, mountPath: /etc/retentiond, readOnly: true}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: retentiond}
              - secret:
                  name: retentiond
                  items:
                    - {key: mongodb-uri, path: secrets/mongodb-uri}
                    - {key: token, path: secrets/token}
                    - {key: s3-key-id, path: secrets/s3-key-id}
                    - {key: s3-secret, path: secrets/s3-secret}
---
# Headless, so that Prometheus finds each daemon, also while MongoDB is down.
apiVersion: v1
kind: Service
metadata:
  name: retentiond
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: retentiond}
  ports:
    - {name: http, port: 9478, targetPort: http}
