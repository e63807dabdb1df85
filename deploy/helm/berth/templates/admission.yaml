apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [berth.dev], apiVersions: ["*"], operations: ["*"], resources: [assignments, assignments/status]}
  matchConditions:
  - name: agent
    expression: request.userInfo.username == "system:serviceaccount:{{ include "berth.namespace" . }}:berth-node"
  validations:
  - expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [oldObject.spec.node]
    message: an agent may answer only its own node's assignments
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-node
spec:
  policyName: berth-node
  validationActions: [Deny]
