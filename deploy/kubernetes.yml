# An example to adapt. It needs an image that your cluster can pull, and a Secret: see docs/deploy.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fmserve
spec:
  replicas: 3
  selector:
    matchLabels: {app: fmserve}
  strategy:
    # A new pod's cache is empty, so it cannot get ready while the store is down. The old ones stay until it is.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: fmserve}  # The alert FmserveDown knows the pods by this, whichever job scrapes them.
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40  # To drain, and then to upload the last of the prediction log.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        # A persistent volume in place of the emptyDir belongs to root until this makes it writable.
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: fmserve}
      containers:
        - name: fmserve
          image: fmserve:0.3.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: FMSERVE_WORKERS, value: "2"}
            # It goes on answering for this long after SIGTERM, while it is taken out of the Service.
            - {name: FMSERVE_DRAIN_SECONDS, value: "10"}
            - name: FMSERVE_STORE
              valueFrom:
                secretKeyRef: {name: fmserve, key: store}
            - name: FMSERVE_TOKEN
              valueFrom:
                secretKeyRef: {name: fmserve, key: token, optional: true}
            - name: FMSERVE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: fmserve, key: admin-token, optional: true}
            # s3://BUCKET/PREFIX. With it, the pods keep the prediction log that the CronJob below learns from.
            - name: FMSERVE_LOG_DIR
              valueFrom:
                secretKeyRef: {name: fmserve, key: log-dir, optional: true}
          envFrom:
            - secretRef: {name: fmserve-aws, optional: true}
          resources:
            # A core for each worker. There is no CPU limit, because throttling stalls requests for tens of ms.
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
          # Nothing listens while the kernels are compiled, on a processor that differs from the builder's.
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: fmserve
spec:
  selector: {app: fmserve}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fmserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: fmserve}
---
# The hourly loop. Leave it out if your models come from elsewhere.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fmserve-retrain
spec:
  schedule: "15 * * * *"
  concurrencyPolicy: Forbid  # Overlapping runs would do no harm, but one of them would work in vain.
  startingDeadlineSeconds: 3000
  jobTemplate:
    spec:
      backoffLimit: 0  # A run that exits with 1 needs a person, and the next hour's tries again anyway.
      activeDeadlineSeconds: 10800
      template:
        metadata:
          labels: {app: retrain-fmserve}  # The Service must not take this pod for a server.
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: retrain
              image: fmserve-train:0.3.0
              args: [retrain, $(FMSERVE_LOG_DIR), --shown, $(SHOWN), --clicks, $(CLICKS), --wait, 1h]
              env:
                - name: FMSERVE_STORE
                  valueFrom:
                    secretKeyRef: {name: fmserve, key: store}
                - name: FMSERVE_LOG_DIR
                  valueFrom:
                    secretKeyRef: {name: fmserve, key: log-dir}
                - name: SHOWN
                  valueFrom:
                    secretKeyRef: {name: fmserve, key: shown}
                - name: CLICKS
                  valueFrom:
                    secretKeyRef: {name: fmserve, key: clicks}
              envFrom:
                - secretRef: {name: fmserve-aws, optional: true}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: cache, mountPath: /cache}
          volumes:
            - name: cache
              emptyDir: {}
