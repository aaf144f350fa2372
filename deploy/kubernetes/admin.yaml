apiVersion: apps/v1
kind: Deployment
metadata:
  name: hook-admin
spec:
  replicas: 1
  selector:
    matchLabels: {app: hook, role: admin}
  template:
    metadata:
      labels: {app: hook, role: admin}
    spec:
      containers:
        - name: hook
          args: [admin]
      volumes:
        - name: data
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: hook-admin
spec:
  selector: {app: hook, role: admin}
  ports:
    - name: console
      port: 8081
