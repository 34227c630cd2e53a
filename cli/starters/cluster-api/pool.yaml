# A group of nodes. Apply it to the workload cluster, after the controller:
#   nodekiln manifests | kubectl apply -f -
#   kubectl apply -f pool.yaml
apiVersion: nodekiln.dev/v1
kind: KilnPool
metadata:
  name: workers
spec:
  # Put this label in a MachineDeployment's spec.template.metadata.labels. Cluster API copies it to each Node.
  members:
    nodeLabels: {node-restriction.kubernetes.io/pool: workers}
  # The controller sets these, so they may be roles. They win over a node's own.
  labels:
    node-role.kubernetes.io/worker: ""
  # A pin here is rolled out in place. `nodekiln rollout start workers --runc 1.4.1` writes one.
  components: {}
  rollout:
    canary: 1             # of each distro and architecture
    soak: 5m
    maxUnavailable: 10%
