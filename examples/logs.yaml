# A log volume of 4 GiB that collectors can read, and that outlives its pod by a
# minute, so that they get its last lines.
#   sudo berth run -f examples/logs.yaml
apiVersion: v1
kind: Pod
metadata: {name: logs}
spec:
  containers:
  - name: main
    image: busybox
    command: [sh, -c, "date >/logs/started && df -h /logs"]
    volumeMounts:
    - {name: logs, mountPath: /logs}
  volumes:
  - name: logs
    flexVolume:
      driver: berth.dev/bounded
      options: {size: 4Gi, thin: "true", cleanupDelay: 1m, logCollectCopy: "true"}
