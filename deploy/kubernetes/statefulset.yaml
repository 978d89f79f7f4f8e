apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: antifraude
  labels:
    app.kubernetes.io/name: antifraude
spec:
  # Those beyond the input's partitions are idle.
  replicas: 3
  serviceName: antifraude
  # In order, the first pod would restore every partition before the second started.
  podManagementPolicy: Parallel
  # A pod is ready before partitions are handed to it, so a rollout waits to see that it stays so.
  minReadySeconds: 15
  selector:
    matchLabels:
      app.kubernetes.io/name: antifraude
  template:
    metadata:
      labels:
        app.kubernetes.io/name: antifraude
    spec:
      # A stop takes at most 25 s by default, and 245 s with the longest calls.
      terminationGracePeriodSeconds: 270
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: antifraude
      containers:
        - name: antifraude
          image: antifraude
          envFrom:
            - configMapRef: { name: antifraude }
          ports:
            - { name: http, containerPort: 9464 }
          # Only readiness asks /readyz: a long restore or an outage of Kafka is no reason for a kill.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The memory limit has room for a command beside the instance. A limit on CPU would delay calls and commits.
          resources:
            requests: { cpu: 500m, memory: 384Mi }
            limits: { memory: 768Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # So that `kubectl describe pod` shows why an instance stopped.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: state, mountPath: /var/lib/antifraude }
            - { name: secrets, mountPath: /run/secrets/antifraude, readOnly: true }
            # `replay`, `forget` and `grow` copy the stores here.
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: secrets
          secret: { secretName: antifraude, defaultMode: 0440 }
        - name: tmp
          emptyDir: {}
  # A volume that is left behind would keep data that `forget` has erased elsewhere.
  persistentVolumeClaimRetentionPolicy:
    whenScaled: Delete
    whenDeleted: Retain
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
