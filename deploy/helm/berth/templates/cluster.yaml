{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "berth.namespace" . }}
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  # Uninstalling Berth must not delete whatever else has been put here.
  annotations: {helm.sh/resource-policy: keep}
---
{{- end }}
{{- if ne (include "berth.namespace" .) "kube-system" }}
# GKE admits a pod of a critical priority class only where a quota covers it. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata: {name: berth-critical-pods, namespace: {{ include "berth.namespace" . }}}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
---
{{- end }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: berth.dev
spec:
  attachRequired: false
  podInfoOnMount: true
  storageCapacity: true
  seLinuxMount: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent, Ephemeral]
{{- $named := list }}
{{- range .Values.classes }}
{{- $named = append $named .name }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ .name | quote }}
  {{- if .default }}
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
  {{- end }}
provisioner: berth.dev
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true . }}
{{- with .parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
{{- end }}
{{- with .mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with .allowedTopologies }}
allowedTopologies: {{ toJson . }}
{{- end }}
{{- end }}
{{- range .Values.discovery }}
{{- if not (has .class $named) }}
{{- $named = append $named .class }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ .class | quote }}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
{{- end }}
{{- end }}
