apiVersion: 1
providers:
  - name: hook
    options:
      path: /etc/hook/monitoring
