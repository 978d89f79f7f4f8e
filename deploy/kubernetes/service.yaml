apiVersion: v1
kind: Service
metadata:
  name: antifraude
  labels:
    app.kubernetes.io/name: antifraude
spec:
  clusterIP: None
  # A pod that is not ready must still be scraped.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: antifraude
  ports:
    - { name: http, port: 9464, targetPort: http }
