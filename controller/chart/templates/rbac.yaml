{{- if ne .Release.Service "Helm"}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{quote .Release.Namespace}}
  labels:
    # Pod Security allows the host's network at no stricter level.
    pod-security.kubernetes.io/enforce: privileged
{{- end}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodekiln-controller
  namespace: {{quote .Release.Namespace}}
{{- with .Values.cloudIdentity.serviceAccountAnnotations}}
  annotations: {{toJson .}}
{{- end}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekiln:controller
rules:
  - apiGroups: [nodekiln.dev]
    resources: [kilnpools]
    verbs: [list, watch]
  - apiGroups: [nodekiln.dev]
    resources: [kilnnodes]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [nodekiln.dev]
    resources: [kilnpools/status, kilnnodes/status]
    verbs: [update]
  - apiGroups: [nodekiln.dev]
    resources: [kilninventories]
    verbs: [list, create, delete]
  - apiGroups: [nodekiln.dev]
    resources: [kilnpackagesets]
    verbs: [list, delete]
  # For `rollout retire`. It deletes only the owner of a node that it has drained.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, delete]
  # It deletes only the Nodes of proven instances that are gone.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  # To drain, and to see that pods are Ready again.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
    verbs: [approve]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To check who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekiln:controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodekiln:controller"}
subjects:
  - {kind: ServiceAccount, name: nodekiln-controller, namespace: {{quote .Release.Namespace}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodekiln:leader
  namespace: {{quote .Release.Namespace}}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodekiln-controller]
    verbs: [get, update]
  # The proof of a node that EKS or kubeadm has admitted is bound to the CA that this names.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodekiln:leader
  namespace: {{quote .Release.Namespace}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodekiln:leader"}
subjects:
  - {kind: ServiceAccount, name: nodekiln-controller, namespace: {{quote .Release.Namespace}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodekiln:heartbeats
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodekiln:heartbeats
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodekiln:heartbeats"}
subjects:
  - {kind: ServiceAccount, name: nodekiln-controller, namespace: {{quote .Release.Namespace}}}
---
# A proof is bound to the CA that this names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodekiln:cluster-info
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodekiln:cluster-info
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodekiln:cluster-info"}
subjects:
  - {kind: ServiceAccount, name: nodekiln-controller, namespace: {{quote .Release.Namespace}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekiln:node
rules:
  - apiGroups: [nodekiln.dev]
    resources: [kilnnodes]
    verbs: [get, list, watch]
  - apiGroups: [nodekiln.dev]
    resources: [kilnpackagesets, kilninventories]
    verbs: [get]
  # The policy nodekiln-own-status narrows this to the node's own.
  - apiGroups: [nodekiln.dev]
    resources: [kilnnodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekiln:node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodekiln:node"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekiln:bootstrapper
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
---
# RBAC has no pattern for the groups of all pools. Asking for a certificate grants none.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekiln:bootstrapper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodekiln:bootstrapper"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers"}
---
# Bind this to whoever scrapes the controller.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekiln:metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
