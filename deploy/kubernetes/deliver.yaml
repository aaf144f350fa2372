apiVersion: apps/v1
kind: Deployment
metadata:
  name: hook-deliver
spec:
  replicas: 2
  selector:
    matchLabels: {app: hook, role: deliver}
  template:
    metadata:
      labels: {app: hook, role: deliver}
    spec:
      containers:
        - name: hook
          args: [deliver]
      volumes:
        - name: data
          emptyDir: {}
