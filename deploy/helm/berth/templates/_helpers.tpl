{{- define "berth.labels" -}}
{app.kubernetes.io/name: berth, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{- define "berth.namespace" -}}
{{ .Values.namespace | default .Release.Namespace }}
{{- end }}

{{/* The agent's configuration file. What is refused here would keep every agent from starting. */}}
{{- define "berth.config" -}}
{{- $pools := list "default" -}}
{{- range .Values.pools -}}
  {{- if and (not .path) (ne .name "default") }}{{ fail (printf "pools: pool %s needs a path" .name) }}{{ end -}}
  {{- $pools = append $pools .name | uniq -}}
{{- end -}}
{{- range (.Values.inline | default dict).pools }}{{ if not (has . $pools) -}}
  {{- fail (printf "inline.pools: there is no pool %s; the pools are %s" . (join ", " $pools)) -}}
{{- end }}{{ end -}}
{{ pick .Values "pools" "discovery" "wipeCommands" "inline" "keyMemory" | toYaml }}
{{- end }}

{{/* What the two pods have in common. It takes the chart and the role's values. */}}
{{- define "berth.pod" -}}
{{- $role := index . 1 -}}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
priorityClassName: {{ $role.priorityClassName | quote }}
nodeSelector: {{ toJson $role.nodeSelector }}
tolerations: {{ toJson $role.tolerations }}
{{- end }}

{{/* The same for their containers, with the host to probe as a third. */}}
{{- define "berth.container" -}}
{{- $values := (first .).Values -}}
image: {{ printf "%s:%s" $values.image.repository (toString $values.image.tag) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
resources: {{ toJson (index . 1).resources }}
terminationMessagePolicy: FallbackToLogsOnError
ports: [{name: metrics, containerPort: {{ $values.metrics.port }}}]
{{- if $values.probes.enabled }}
startupProbe:
  httpGet: {host: {{ last . | quote }}, port: metrics, path: /readyz}
  periodSeconds: 1
  failureThreshold: 300
livenessProbe:
  httpGet: {host: {{ last . | quote }}, port: metrics, path: /healthz}
  timeoutSeconds: 5
  periodSeconds: {{ $values.probes.periodSeconds }}
  failureThreshold: {{ $values.probes.failureThreshold }}
{{- end }}
{{- end }}

{{/*
The node's directories that the agent needs, with their propagation, as JSON. A pool's
parent is mounted, so that a node without the pool's disk is not given an empty directory
in its place. A directory inside another is left out: its mounts would multiply. The agent
mounts the Flex drivers' directory by itself, since that may be impossible to create.
*/}}
{{- define "berth.directories" -}}
{{- $all := dict -}}
{{- if .Values.flexShims }}{{ $_ := set $all (clean .Values.pluginDir) "Bidirectional" }}{{ end -}}
{{- range .Values.discovery }}{{ $_ := set $all (clean .path) "HostToContainer" }}{{ end -}}
{{- range .Values.pools }}{{ with .path }}
  {{- $parent := dir (clean .) -}}
  {{- if has $parent (list "/" "/dev" "/etc" "/run" "/usr" "/usr/local" "/var" "/var/lib") -}}
    {{- fail (printf "pools: %s would be created on the root disk of each node that lacks it; name a directory inside it, such as %s/berth" . (clean .)) -}}
  {{- end -}}
  {{- $_ := set $all $parent "HostToContainer" -}}
{{- end }}{{ end -}}
{{- range list .Values.root .Values.kubeletDir .Values.collectDir }}{{ $_ := set $all (clean .) "Bidirectional" }}{{ end -}}
{{- $outer := dict -}}
{{- range $path, $propagation := $all -}}
  {{- $inside := false -}}
  {{- range $other, $_ := $outer }}{{ if hasPrefix (print $other "/") $path }}
    {{- $inside = true -}}
    {{- if eq $propagation "Bidirectional" }}{{ $_ := set $outer $other $propagation }}{{ end -}}
  {{- end }}{{ end -}}
  {{- if not $inside }}{{ $_ := set $outer $path $propagation }}{{ end -}}
{{- end -}}
{{ toJson $outer }}
{{- end }}
