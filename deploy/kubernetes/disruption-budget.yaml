apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: antifraude
  labels:
    app.kubernetes.io/name: antifraude
spec:
  maxUnavailable: 1
  # While Kafka is down no pod is ready, and that should not stop a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: antifraude
