apiVersion: apps/v1
kind: Deployment
metadata:
  name: hook-relay
spec:
  replicas: 2
  selector:
    matchLabels: {app: hook, role: relay}
  template:
    metadata:
      labels: {app: hook, role: relay}
    spec:
      containers:
        - name: hook
          args: [relay]
      volumes:
        - name: data
          emptyDir: {}
