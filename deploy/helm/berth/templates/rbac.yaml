{{- range list "berth-node" "berth-controller" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ . }}, namespace: {{ $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects: [{kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace }}}]
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-node}
rules:
- {apiGroups: [berth.dev], resources: [assignments], verbs: [get, list, watch]}
- {apiGroups: [berth.dev], resources: [assignments/status], verbs: [update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
# CSI does not carry a pod's fsGroupChangePolicy.
- {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-controller}
rules:
- {apiGroups: [berth.dev], resources: [assignments], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
{{- if .Values.controller.releaseLostClaimsAfter }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if .Values.controller.replaceAttachDetach }}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch, create, delete]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-controller, namespace: {{ .Release.Namespace }}}
rules:
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-controller, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects: [{kind: ServiceAccount, name: berth-controller, namespace: {{ .Release.Namespace }}}]
