{{- $directories := include "berth.directories" . | fromJson }}
{{- $host := ternary "" "127.0.0.1" .Values.metrics.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata: {name: berth, namespace: {{ include "berth.namespace" . }}}
data:
  config.yaml: |
    {{- include "berth.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-node
  namespace: {{ include "berth.namespace" . }}
  labels: {{ include "berth.labels" "node" }}
spec:
  selector:
    matchLabels: {{ include "berth.labels" "node" }}
  template:
    metadata:
      labels: {{ include "berth.labels" "node" }}
      annotations:
        berth.dev/config: {{ include "berth.config" . | sha256sum | trunc 16 | quote }}
        {{- if .Values.metrics.enabled }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote .Values.metrics.port }}
        {{- end }}
    spec:
      serviceAccountName: berth-node
      # Drivers run in the node's namespaces, and an NFS mount must outlive this pod's network.
      hostPID: true
      hostNetwork: true
      dnsPolicy: {{ .Values.node.dnsPolicy | default "ClusterFirstWithHostNet" }}
      {{- include "berth.pod" (list . .Values.node) | trim | nindent 6 }}
      containers:
      - name: berth
        {{- include "berth.container" (list . .Values.node $host) | nindent 8 }}
        args:
        - node
        - --enter-host
        - --kubelet-dir={{ .Values.kubeletDir }}
        - --flex-shims={{ .Values.flexShims }}
        - --metrics-address={{ $host }}:{{ .Values.metrics.port }}
        # As variables, these also reach a berth that kubectl exec starts.
        env:
        - {name: BERTH_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: BERTH_CONFIG, value: /etc/berth/config.yaml}
        - {name: BERTH_ROOT, value: {{ quote .Values.root }}}
        - {name: BERTH_PLUGIN_DIR, value: {{ quote .Values.pluginDir }}}
        - {name: BERTH_COLLECT_DIR, value: {{ quote .Values.collectDir }}}
        - {name: BERTH_DRIVER_TIMEOUT, value: {{ quote .Values.driverTimeout }}}
        # An agent of an older image ignores these, where it would refuse the flags.
        - {name: BERTH_TRANSFER_PORT, value: {{ quote ((.Values.moves).port | default 9812) }}}
        - {name: BERTH_TRANSFER_RATE, value: {{ quote ((.Values.moves).rate | default 0) }}}
        securityContext: {privileged: true}
        volumeMounts:
        - {name: config, mountPath: /etc/berth, readOnly: true}
        - {name: dev, mountPath: /dev}
        {{- range $path, $propagation := $directories }}
        - {name: dir-{{ sha256sum $path | trunc 8 }}, mountPath: {{ quote $path }}, mountPropagation: {{ $propagation }}}
        {{- end }}
      volumes:
      - {name: config, configMap: {name: berth}}
      - {name: dev, hostPath: {path: /dev, type: Directory}}
      {{- range $path, $_ := $directories }}
      - {name: dir-{{ sha256sum $path | trunc 8 }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
      {{- end }}
