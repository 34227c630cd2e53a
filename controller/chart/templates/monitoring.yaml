{{- if .Values.monitoring.podMonitor}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodekiln-metrics
  namespace: {{quote .Release.Namespace}}
---
# A PodMonitor can take its token only from a Secret.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: nodekiln-metrics
  namespace: {{quote .Release.Namespace}}
  annotations:
    kubernetes.io/service-account.name: nodekiln-metrics
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekiln:metrics-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodekiln:metrics-reader"}
subjects:
  - {kind: ServiceAccount, name: nodekiln-metrics, namespace: {{quote .Release.Namespace}}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nodekiln-controller
  namespace: {{quote .Release.Namespace}}
  labels: {{toJson .Values.monitoring.labels}}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodekiln-controller
  podMetricsEndpoints:
    - port: metrics
      scheme: https
      # The controller signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: nodekiln-metrics, key: token}
{{- end}}
