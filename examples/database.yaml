# A claim that keeps its data from run to run, for one unprivileged pod at a time.
#   sudo berth run -f examples/database.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: database}
spec:
  accessModes: [ReadWriteOncePod]
  resources: {requests: {storage: 256Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: database}
spec:
  securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
  containers:
  - name: main
    image: busybox
    command: [sh, -c, "echo started >>/data/runs && wc -l /data/runs"]
    volumeMounts:
    - {name: data, mountPath: /data}
  volumes:
  - name: data
    persistentVolumeClaim: {claimName: database}
