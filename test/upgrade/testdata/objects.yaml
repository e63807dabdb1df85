# What populate, in steps.sh, has the release apply.
kind: Pod
metadata: {name: app, labels: {tier: database}}
spec:
  securityContext: {fsGroup: 4242}
  volumes:
  - {name: xfs, persistentVolumeClaim: {claimName: xfs}}
  - {name: ext4, persistentVolumeClaim: {claimName: ext4}}
  - {name: raw, persistentVolumeClaim: {claimName: raw}}
  - {name: attached, persistentVolumeClaim: {claimName: attached}}
  - {name: drive, persistentVolumeClaim: {claimName: drive}}
  - {name: directory, persistentVolumeClaim: {claimName: directory}}
  - {name: scratch, emptyDir: {sizeLimit: 16Mi}}
  - name: ephemeral
    ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}}}
---
kind: Pod
metadata: {name: logger}
spec:
  volumes:
  - name: logs
    flexVolume: {driver: berth.dev/bounded, options: {size: 16, cleanupDelay: 3600, logCollectCopy: true}}
---
kind: StorageClass
metadata: {name: by-hand}
provisioner: kubernetes.io/no-provisioner
---
kind: PersistentVolume
metadata: {name: directory}
spec:
  storageClassName: by-hand
  capacity: {storage: 16Mi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Delete
  local: {path: $WORK/directory}
---
kind: PersistentVolumeClaim
metadata: {name: directory}
spec: {storageClassName: by-hand, accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}
---
kind: Secret
metadata: {name: login}
stringData: {password: opensesame}
