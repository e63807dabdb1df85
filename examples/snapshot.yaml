# A snapshot of the claim "data", and a new claim that starts with its contents. This works with `berth apply -f` on
# one machine, and on a cluster that has a default VolumeSnapshotClass. There the claim is filled once a pod uses it.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: before-upgrade
spec:
  source:
    persistentVolumeClaimName: data
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: staging
spec:
  storageClassName: berth
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 2Gi
  dataSource:
    apiGroup: snapshot.storage.k8s.io
    kind: VolumeSnapshot
    name: before-upgrade
