{{- define "nodekiln.hook"}}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: {{quote .}}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end}}
---
# Before `helm uninstall`, this Job stops the controller and lifts its cordons and startup taints.
apiVersion: batch/v1
kind: Job
metadata:
  name: nodekiln-leave
  namespace: {{quote .Release.Namespace}}
{{- template "nodekiln.hook" "1"}}
spec:
  template:
    spec:
      serviceAccountName: nodekiln-leave
      restartPolicy: OnFailure
{{- template "nodekiln.pod" .}}
      containers:
        - name: leave
{{- template "nodekiln.container" .}}
          args: [leave, {{quote (print "--namespace=" .Release.Namespace)}}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodekiln-leave
  namespace: {{quote .Release.Namespace}}
{{- template "nodekiln.hook" "0"}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekiln:leave
{{- template "nodekiln.hook" "0"}}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [nodekiln-controller]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: ["nodekiln:controller"]
    verbs: [delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [nodekiln.dev]
    resources: [kilnnodes]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekiln:leave
{{- template "nodekiln.hook" "0"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodekiln:leave"}
subjects:
  - {kind: ServiceAccount, name: nodekiln-leave, namespace: {{quote .Release.Namespace}}}
