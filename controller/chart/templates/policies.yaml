---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodekiln-own-status
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [nodekiln.dev]
        apiVersions: ["*"]
        operations: ["*"]
        resources: [kilnnodes, kilnnodes/status]
  matchConditions:
    - name: from-a-node
      expression: "'system:nodes' in request.userInfo.groups"
  validations:
    - expression: "has(request.subResource) && request.subResource == 'status' && request.userInfo.username == 'system:node:' + request.name"
      message: a node may write only the status of its own KilnNode
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodekiln-own-status
spec:
  policyName: nodekiln-own-status
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodekiln-keep-cordon
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: nodekiln.node-restriction.kubernetes.io/pool, operator: Exists}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: from-a-node
      expression: "'system:nodes' in request.userInfo.groups"
  validations:
    - expression: "!oldObject.?spec.?unschedulable.orValue(false) || object.?spec.?unschedulable.orValue(false)"
      message: a node of a KilnPool may not lift its own cordon
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodekiln-keep-cordon
spec:
  policyName: nodekiln-keep-cordon
  validationActions: [Deny]
