# A StatefulSet, since each copy's spool must come back with it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hook-serve
spec:
  serviceName: hook-serve
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: hook, role: serve}
  template:
    metadata:
      labels: {app: hook, role: serve}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: hook, role: serve}
      containers:
        - name: hook
          args: [serve]
          ports:
            - name: webhooks
              containerPort: 8080
          # Load balancers learn late that a pod is going, so it keeps accepting meanwhile.
          lifecycle:
            preStop:
              sleep:
                seconds: 10
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 5Gi
---
apiVersion: v1
kind: Service
metadata:
  name: hook-serve
spec:
  selector: {app: hook, role: serve}
  ports:
    - name: webhooks
      port: 80
      targetPort: webhooks
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hook-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: hook, role: serve}
