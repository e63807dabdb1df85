{{- range .Values.snapshotClasses }}
{{- $class := . }}
{{- range $kind, $group := dict "VolumeSnapshotClass" "snapshot" "VolumeGroupSnapshotClass" "groupsnapshot" }}
{{- if or (eq $group "snapshot") $class.groups }}
---
apiVersion: {{ $group }}.storage.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $class.name | quote }}
  {{- if $class.default }}
  annotations: { {{- $group }}.storage.kubernetes.io/is-default-class: "true"}
  {{- end }}
  {{- with $class.labels }}
  labels:
    {{- range $key, $value := . }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
  {{- end }}
driver: berth.dev
deletionPolicy: {{ $class.deletionPolicy | default "Delete" }}
{{- with $class.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
