# What the pods of every role share. The target in kustomization.yaml overrides this kind and name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # hook drains for up to 25 s, after serve's pause of 10.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: hook
          image: hook
          env:
            - name: HOOK_CONFIG
              value: /etc/hook/hook.toml
          envFrom:
            - configMapRef:
                name: hook-variables
            - secretRef:
                name: hook
          ports:
            - name: ops
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /healthz
              port: ops
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: ops
            periodSeconds: 3
            timeoutSeconds: 2
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/hook
            - name: settings
              mountPath: /etc/hook
      volumes:
        - name: settings
          configMap:
            name: hook-settings
