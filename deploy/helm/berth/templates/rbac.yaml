{{- if .Release.IsUpgrade }}{{ range (lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "berth-node").subjects }}
{{- if and (eq .name "berth-node") (ne .namespace (include "berth.namespace" $)) }}
{{- fail (printf "Berth runs in namespace %s, and this upgrade would move it; give the flags that it was installed with, such as --set namespace=%s,createNamespace=true" .namespace .namespace) }}
{{- end }}
{{- end }}{{ end }}
{{- range list "berth-node" "berth-controller" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ . }}, namespace: {{ include "berth.namespace" $ }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects: [{kind: ServiceAccount, name: {{ . }}, namespace: {{ include "berth.namespace" $ }}}]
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
- {apiGroups: [berth.dev], resources: [volumemoves], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [berth.dev], resources: [volumemoves/status], verbs: [patch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, watch]}
{{- range $group, $kind := dict "snapshot" "volumesnapshot" "groupsnapshot" "volumegroupsnapshot" }}
- {apiGroups: [{{ $group }}.storage.k8s.io], resources: [{{ $kind }}s, {{ $kind }}classes], verbs: [get]}
- {apiGroups: [{{ $group }}.storage.k8s.io], resources: [{{ $kind }}contents], verbs: [get, list, watch, patch]}
- {apiGroups: [{{ $group }}.storage.k8s.io], resources: [{{ $kind }}contents/status], verbs: [patch]}
{{- end }}
{{- if (.Values.moves).evictPods }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- if (.Values.moves).replaceClaims }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete]}
{{- end }}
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
kind: ClusterRole
metadata:
  name: berth-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
- {apiGroups: [berth.dev], resources: [volumemoves], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-move
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: {{ quote ((.Values.moves).forTenants | default false) }}}
rules:
- {apiGroups: [berth.dev], resources: [volumemoves], verbs: [get, list, watch, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-controller, namespace: {{ include "berth.namespace" . }}}
rules:
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-controller, namespace: {{ include "berth.namespace" . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects: [{kind: ServiceAccount, name: berth-controller, namespace: {{ include "berth.namespace" . }}}]
{{- if .Values.openShift }}
{{- range $account, $constraints := dict "berth-node" "privileged" "berth-controller" "nonroot-v2" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $account }}-scc, namespace: {{ include "berth.namespace" $ }}}
rules:
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ $constraints }}], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $account }}-scc, namespace: {{ include "berth.namespace" $ }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}-scc}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ include "berth.namespace" $ }}}]
{{- end }}
{{- end }}
