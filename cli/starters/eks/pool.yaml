# A group of nodes. Apply it after the controller, which needs nodes to run on:
#   nodekiln manifests --node-selector node-restriction.kubernetes.io/system=true | kubectl apply -f -
#   kubectl label node NODE node-restriction.kubernetes.io/system=true
#   kubectl apply -f pool.yaml
apiVersion: nodekiln.dev/v1
kind: KilnPool
metadata:
  name: workers
spec:
  # EKS admits the nodes, and the pool takes those of this account and role. Add `group:` for one Auto Scaling group.
  members:
    aws: [{account: "111122223333", role: workers}]
  # The controller sets these, so they may be roles. They win over a node's own.
  labels:
    node-role.kubernetes.io/worker: ""
  # A pin here is rolled out in place. `nodekiln rollout start workers --runc 1.4.1` writes one.
  components: {}
  rollout:
    canary: 1             # of each distro and architecture
    soak: 5m
    maxUnavailable: 10%
