{{- $role := .Values.controller -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controller
  namespace: {{ include "berth.namespace" . }}
  labels: {{ include "berth.labels" "controller" }}
spec:
  replicas: {{ $role.replicas }}
  selector:
    matchLabels: {{ include "berth.labels" "controller" }}
  template:
    metadata:
      labels: {{ include "berth.labels" "controller" }}
      {{- if .Values.metrics.enabled }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: {{ quote .Values.metrics.port }}}
      {{- end }}
    spec:
      serviceAccountName: berth-controller
      {{- include "berth.pod" (list . $role) | trim | nindent 6 }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{ include "berth.labels" "controller" }}
      containers:
      - name: berth
        {{- include "berth.container" (list . $role "") | nindent 8 }}
        args:
        - controller
        - --namespace={{ include "berth.namespace" . }}
        - --metrics-address=:{{ .Values.metrics.port }}
        - --max-wait-for-unmount={{ $role.maxWaitForUnmount }}
        - --release-lost-claims-after={{ $role.releaseLostClaimsAfter }}
        - --replace-attach-detach={{ $role.replaceAttachDetach }}
        {{- range $role.wipeClasses }}
        - --wipe-class={{ . }}
        {{- end }}
        env:
        - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
