apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - serve.yaml
  - relay.yaml
  - deliver.yaml
  - admin.yaml
patches:
  - path: pod.yaml
    target:
      kind: Deployment|StatefulSet
images:
  - name: hook
    newName: registry.example.com/hook
    newTag: 0.1.0
# Their names carry a hash, so a change rolls the pods.
configMapGenerator:
  - name: hook-settings
    files:
      - hook.toml
  - name: hook-variables
    literals:
      - KAFKA_BROKERS=kafka:9092
