# The controller's image, as REGISTRY/NAME:TAG. Left empty, it is that of the chart's own version.
image: ""
# Each is {name: SECRET}.
imagePullSecrets: []

# The labels of the nodes that run the controller. Left empty, those are the control plane's.
# Whoever is root on such a node, or can give a node these labels, has the controller's rights.
nodeSelector: {}

# Where to reach the API server while the kubernetes Service does not work yet.
apiServer:
  host: ""
  port: 443

resources:
  requests: {cpu: 20m, memory: 64Mi}

# With none of these, the controller uses its node's own role or managed identity.
cloudIdentity:
  # Such as eks.amazonaws.com/role-arn, or azure.workload.identity/client-id.
  serviceAccountAnnotations: {}
  # Such as azure.workload.identity/use: "true".
  podLabels: {}
  # A Secret with the variables of a cloud's SDK. It need not exist.
  secret: nodekiln-cloud

monitoring:
  # Adds a PodMonitor for the Prometheus Operator, and an account that may only read the metrics.
  podMonitor: false
  # The labels by which your Prometheus picks its PodMonitors.
  labels: {}
