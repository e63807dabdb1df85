# A pod whose log directory cannot grow beyond 64 MiB.
#   sudo berth run -f examples/limit.yaml -- df -h /logs
apiVersion: v1
kind: Pod
metadata: {name: limit}
spec:
  containers:
  - name: main
    image: busybox
    volumeMounts:
    - {name: logs, mountPath: /logs}
  volumes:
  - name: logs
    emptyDir: {sizeLimit: 64Mi}
