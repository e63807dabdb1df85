# An NFS share. Put in your own server and export.
#   sudo berth run -f examples/nfs.yaml -- ls /data
apiVersion: v1
kind: Pod
metadata: {name: share}
spec:
  containers:
  - name: main
    image: busybox
    volumeMounts:
    - {name: share, mountPath: /data}
  volumes:
  - name: share
    flexVolume:
      driver: k8s/nfs
      fsType: nfs
      options: {server: 127.0.0.1, share: /scratch/export}
