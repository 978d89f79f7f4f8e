apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - service.yaml
  - disruption-budget.yaml

# The ConfigMap's name has a hash of its content, so a changed setting restarts the pods one by one.
configMapGenerator:
  - name: antifraude
    envs: [settings.env]

images:
  - name: antifraude
    newName: registry.example/antifraude
    newTag: 0.1.0
