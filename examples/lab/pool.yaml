apiVersion: nodekiln.dev/v1
kind: KilnPool
metadata:
  name: web
spec:
  labels:
    node-role.kubernetes.io/web: ""
  taints:
    - {key: tier, value: web, effect: PreferNoSchedule}
